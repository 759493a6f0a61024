#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// Checks the IOMMU groups of the `moving` functions, and reports `iommu-off` and `group-shared`. `present` are the
/// functions that the domain has already, which may be in the same group.
[[nodiscard]] Findings check_isolation(const Host& host, const std::vector<PciAddress>& moving,
                                       const std::vector<PciAddress>& present);

} // namespace gpuvm
