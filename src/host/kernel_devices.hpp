#pragma once

#include "gpuvm/host/holders.hpp"

namespace gpuvm {

/// What a device's driver has made of it, at any depth: a disk behind a USB controller counts.
struct KernelDevices {
    std::set<DeviceNode> nodes;
    /// Folders in sysfs.
    std::vector<Path> block_devices;
    std::vector<Path> interfaces;
    /// It has an interface that another network namespace hides.
    bool hidden_interface = false;
    bool first_framebuffer = false;
};

[[nodiscard]] KernelDevices find_kernel_devices(const PciDevice& device, const Path& root);

/// How the host relies on these disks and interfaces, a phrase for each.
[[nodiscard]] std::vector<std::string> describe_host_uses(const KernelDevices& kernel_devices, const Path& root);

} // namespace gpuvm
