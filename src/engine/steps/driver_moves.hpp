#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/host/usage.hpp"
#include "gpuvm/virt/connection.hpp"

/// The only place where a device changes drivers. Each move looks at the device again first, does nothing if it is
/// where it should be, and reads the driver back afterwards.
namespace gpuvm {

void move_to_vfio(const virt::Connection& connection, UsageReader& usage, PciDevice device);

/// Takes back a device that was released a moment ago. The host may have begun to use it, so every check is repeated.
void move_to_vfio_again(const virt::Connection& connection, UsageReader& usage, PciDevice device);

/// Returns the driver that took the device, if any did. The `expected` one is loaded if need be.
std::optional<std::string> move_to_host(const virt::Connection& connection, UsageReader& usage, PciDevice device,
                                        const std::optional<std::string>& expected);
/// A bind that failed half-way leaves an override, and the next probe would then put the device on VFIO.
void clear_stray_override(PciAddress address);

/// An unbind waits for ever for a holder, and cannot be called off, so the last look is as late as it can be.
void require_no_holders(UsageReader& usage, PciDevice device);
/// Throws `bind-failed`.
void set_persistence(PciAddress gpu, bool on);
/// A failure is a warning, since the card is the host's again either way.
[[nodiscard]] std::vector<Finding> restore_persistence(PciAddress gpu);

[[nodiscard]] std::optional<std::string> current_driver(PciAddress address);

} // namespace gpuvm
