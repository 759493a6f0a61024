#pragma once

#include "gpuvm/base/file.hpp"

namespace gpuvm::service::stream {

/// The body of `gpuvm-share stream`, which another host runs through SSH. It serves one connection on its standard
/// input and output, and tells the other host about any failure.
[[noreturn]] void run_stream(const std::string& uuid, const Path& state_dir, const Path& run_dir);

} // namespace gpuvm::service::stream
