#pragma once

#include "gpuvm/plan/checks.hpp"

namespace gpuvm {

/// The NVSwitches of each board whose GPUs are all among these functions.
[[nodiscard]] std::vector<PciAddress> switches_for(const Host& host, const std::vector<PciAddress>& functions);

/// `nvswitch-missing` warnings, for a domain with these functions.
[[nodiscard]] Findings check_boards(const Host& host, const std::vector<PciAddress>& functions);

} // namespace gpuvm
