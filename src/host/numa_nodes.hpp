#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// None for a kernel without NUMA.
[[nodiscard]] NumaNodes read_numa_nodes(const Path& root = "/");

} // namespace gpuvm
