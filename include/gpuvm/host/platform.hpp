#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// `host` is what `read_host` found under the same `root`.
[[nodiscard]] Platform read_platform(const Host& host, const Path& root = "/");

} // namespace gpuvm
