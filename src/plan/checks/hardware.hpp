#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// Reports why the `moving` functions would not work in a guest on this host: their IOMMU groups, the `condition` of
/// each, and the host's `platform`. `present` are the functions that the domain has already. One `unchecked` warning
/// lists everything that could not be read.
[[nodiscard]] Findings check_hardware(const Host& host, const std::vector<PciAddress>& moving,
                                      const std::vector<PciAddress>& present);

} // namespace gpuvm
