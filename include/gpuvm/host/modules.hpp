#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"

/// PCI drivers, and the kernel modules that hold them.
namespace gpuvm {

/// As uname gives it.
[[nodiscard]] std::string kernel_release();
/// With '_' for '-', as the kernel spells it. Empty if the driver is built into the kernel.
[[nodiscard]] std::optional<std::string> module_of(const std::string& driver, const Path& root = "/");
/// The VFIO driver that libvirt would choose: a variant for this very device if the kernel has one, else vfio-pci.
[[nodiscard]] std::string vfio_driver_for(PciAddress address, const Path& root = "/");

} // namespace gpuvm
