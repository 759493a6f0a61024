#pragma once

#include "gpuvm/model/world.hpp"
#include "gpuvm/sharing/host_libraries.hpp"

/// The checks of `gpuvm doctor` for shares.
namespace gpuvm {

/// Checks a shared card: its driver, its boot rule, and whether its shares fit on it. What only NVML can tell is left
/// out unless World::host_cards is known.
[[nodiscard]] Findings check_shared_card(const World& world, PciAddress gpu);

/// Checks that the share service runs, and that it will run after a reboot.
[[nodiscard]] Findings check_share_service(const World& world);

/// Warns of each of NVIDIA's maths libraries that the guests cannot use on a host with this driver, such as
/// "580.95.05".
[[nodiscard]] Findings check_maths_libraries(const sharing::HostLibraries& found, std::string_view driver_version);

/// Makes the warning for a record whose share no domain has.
[[nodiscard]] Finding unused_share_record(const sharing::ShareRecord& record);

/// Tells whether the host has shares, and passes nothing through. Such a host needs neither an IOMMU nor VFIO.
[[nodiscard]] bool only_shares(const World& world);

} // namespace gpuvm
