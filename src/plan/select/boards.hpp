#pragma once

#include "gpuvm/model/plan.hpp"
#include "gpuvm/plan/checks/findings.hpp"

/// The rules for HGX and DGX boards, whose GPUs are joined by NVSwitches and work only in certain groups.
namespace gpuvm {

/// Returns the NVSwitches of each board whose GPUs are all among `functions`.
[[nodiscard]] std::vector<PciAddress> whole_board_switches(const Host& host, const std::vector<PciAddress>& functions);

/// Returns how many GPUs a guest may take from the boards that `gpus` are on, such as 1 or 8. The list is empty if the
/// GPUs are on no board.
[[nodiscard]] std::vector<std::size_t> supported_partition_sizes(const Host& host, const std::vector<PciAddress>& gpus);

/// Divides the GPUs into groups, so that any `count` GPUs of one group work together in a guest. A GPU that cannot be
/// part of such a set is left out. `read_device_layout` must have filled in the GPUs.
[[nodiscard]] std::vector<std::vector<PciAddress>>
group_compatible_gpus(const Host& host, const std::vector<PciAddress>& gpus, std::size_t count, bool p2p);

/// Returns a `nvswitch-missing` warning for each board of which a domain with these functions has GPUs, but not the
/// NVSwitches that they need.
[[nodiscard]] Findings check_boards(const Host& host, const std::vector<PciAddress>& functions);

} // namespace gpuvm
