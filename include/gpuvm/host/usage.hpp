#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// Fills in the usage of these devices, with one pass over the processes.
void read_usage(Host& host, const std::vector<PciAddress>& addresses, const Path& root = "/");

/// One device's holders at this moment. Empty if not every process could be inspected.
[[nodiscard]] std::optional<std::vector<Holder>> read_holders(const PciDevice& device, const Path& root = "/");

} // namespace gpuvm
