#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// Wakes a sleeping device, since only its configuration space tells it from a dead one.
[[nodiscard]] Condition read_condition(const PciDevice& device, const Path& root = "/");

} // namespace gpuvm
