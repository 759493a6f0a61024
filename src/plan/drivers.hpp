#pragma once

#include "gpuvm/model/plan.hpp"

/// The host half of a plan. It is added to `plan`, which starts as `empty_plan`.
namespace gpuvm {

/// Checks and steps that put these functions on VFIO.
void plan_to_vfio(const World& world, const std::vector<PciAddress>& functions, Plan& plan);
/// The same from the next boot on, with no driver touched now.
void plan_to_vfio_at_boot(const World& world, const std::vector<PciAddress>& functions, Plan& plan);

/// Steps that give these functions back to the host, now and at boot. One that cannot go yet becomes release pending,
/// and the reason is returned. Functions that are pinned, or that a definition needs on VFIO, stay as they are. One
/// that gpuvm has no record of loses only its boot rule.
[[nodiscard]] std::vector<Finding> plan_to_host(const World& world, const std::vector<PciAddress>& functions,
                                                Plan& plan);
/// The two halves of that.
void plan_rule_removal(const World& world, PciAddress address, Plan& plan);
[[nodiscard]] std::vector<Finding> plan_release(const World& world, const std::vector<PciAddress>& functions,
                                                Plan& plan);

/// Those reasons as `release-pending` warnings, for commands that they do not stop.
[[nodiscard]] std::vector<Finding> as_pending(std::vector<Finding> obstacles);
/// A device that is on VFIO already may still be in the hands of a virtual machine that libvirt does not know.
[[nodiscard]] std::vector<Finding> check_unused_on_vfio(const World& world, const PciDevice& device);
/// Whether only a boot rule of gpuvm's, which is not there, would put this device on VFIO again after a reboot.
[[nodiscard]] bool lacks_boot_rule(const World& world, const PciDevice& device);
[[nodiscard]] Finding no_boot_rule(const PciDevice& device);

} // namespace gpuvm
