#pragma once

#include "worker/invocation.hpp"

/// Finds the device that a call takes its memory from. A worker with one device asks the driver nothing.
namespace gpuvm::worker {

/// Returns `unknown_device` if the thread has no working context.
[[nodiscard]] int current_device(const Session& session);
/// A stream may belong to another context than the call's. Throws Refusal if the driver does not know the stream.
[[nodiscard]] int device_of_stream(const Session& session, const Invocation& call, Word stream);
[[nodiscard]] int device_of_pool(const Session& session, Word pool);

} // namespace gpuvm::worker
