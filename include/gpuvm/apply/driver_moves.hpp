#pragma once

#include "gpuvm/host/usage.hpp"
#include "gpuvm/virt/connection.hpp"

/// The only place where a device changes drivers. Each move looks at the device again first, does nothing if it is
/// where it should be, and reads the driver back afterwards.
namespace gpuvm {

void move_to_vfio(const virt::Connection& connection, UsageReader& usage, PciDevice device);

/// Takes back a device that was released a moment ago. The host may have begun to use it, so every check is repeated.
void move_to_vfio_again(const virt::Connection& connection, UsageReader& usage, PciDevice device);

/// Returns the driver that took the device, if any did.
std::optional<std::string> move_to_host(const virt::Connection& connection, UsageReader& usage, PciDevice device);

[[nodiscard]] std::optional<std::string> current_driver(PciAddress address);

} // namespace gpuvm
