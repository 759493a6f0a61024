#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

/// Reads what may keep a device from working in a guest.
namespace gpuvm {

/// Reads a device's condition from sysfs. This wakes a sleeping device, since only its configuration space shows
/// whether it is asleep or dead.
[[nodiscard]] Condition read_condition(const PciDevice& device, const Path& root = "/");

} // namespace gpuvm
