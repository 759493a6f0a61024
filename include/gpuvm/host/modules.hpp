#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"

/// Looks up PCI drivers, and the kernel modules that hold them.
namespace gpuvm {

/// Returns the release of the running kernel, as `uname -r` prints it.
[[nodiscard]] std::string kernel_release();
/// Returns the module of a PCI driver, spelled with '_' in place of '-' as the kernel does. Returns nothing if the
/// driver is built into the kernel.
[[nodiscard]] std::optional<std::string> driver_module(const std::string& driver, const Path& root = "/");
/// Returns the VFIO driver that libvirt would choose: a variant driver for this device if the kernel has one, and else
/// vfio-pci.
[[nodiscard]] std::string find_vfio_driver(PciAddress address, const Path& root = "/");

} // namespace gpuvm
