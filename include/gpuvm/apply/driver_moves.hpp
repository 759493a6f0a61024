#pragma once

#include "gpuvm/host/usage.hpp"
#include "gpuvm/virt/connection.hpp"

/// The only two places where a device changes drivers. Both look at the device again first, do nothing if it is where
/// it should be, and read the driver back afterwards.
namespace gpuvm {

void move_to_vfio(const virt::Connection& connection, UsageReader& usage, PciDevice device);

/// Returns the driver that took the device, if any did.
std::optional<std::string> move_to_host(const virt::Connection& connection, UsageReader& usage, PciDevice device);

[[nodiscard]] std::optional<std::string> current_driver(PciAddress address);

} // namespace gpuvm
