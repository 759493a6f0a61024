#pragma once

#include "gpuvm/model/plan.hpp"
#include "gpuvm/plan/checks/findings.hpp"

namespace gpuvm {

/// The NVSwitches of each board whose GPUs are all among these functions.
[[nodiscard]] std::vector<PciAddress> switches_for(const Host& host, const std::vector<PciAddress>& functions);

/// The numbers of GPUs that a guest may have of the boards that these are on. None if they are on no board.
[[nodiscard]] std::vector<std::size_t> board_sizes(const Host& host, const std::vector<PciAddress>& gpus);

/// Divides the GPUs so that any `count` of one family work together in a guest. Those that cannot be part of such a
/// set are left out. Needs their layout.
[[nodiscard]] std::vector<std::vector<PciAddress>> families_among(const Host& host, const std::vector<PciAddress>& gpus,
                                                                  std::size_t count, bool p2p);

/// `nvswitch-missing` warnings, for a domain with these functions.
[[nodiscard]] Findings check_boards(const Host& host, const std::vector<PciAddress>& functions);

} // namespace gpuvm
