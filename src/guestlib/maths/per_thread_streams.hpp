#pragma once

#include "guestlib/maths/request.hpp"

namespace gpuvm::guestlib::maths {

/// Makes a call as Request does, and keeps the meaning of cudaStreamPerThread as a handle's stream: the stream of
/// whichever thread uses the handle. The worker has an ordinary stream for each thread of the guest, so the handle gets
/// its stream again when another thread calls.
[[nodiscard]] Result run_on_callers_stream(const Signature& signature, unsigned major, const Word* arguments);

} // namespace gpuvm::guestlib::maths
