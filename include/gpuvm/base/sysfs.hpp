#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"
#include "gpuvm/base/text.hpp"

/// Readers for the kernel's files in /sys, which gpuvm and the probe share. A function returns nothing, or an empty
/// list, for what it cannot read. A `device` is the folder of a PCI function.
namespace gpuvm::sysfs {

/// Returns a file's contents without the white space around them.
[[nodiscard]] std::optional<std::string> text(const Path& path);
template <typename T>
[[nodiscard]] std::optional<T> number(const Path& path, int base = 10) {
    return parse_number<T>(text(path).value_or(""), base);
}
/// Returns the last component of a symbolic link's target.
[[nodiscard]] std::optional<std::string> link_name(const Path& path);

/// Returns the folder that has a link to every PCI function. `sys` is where sysfs is mounted.
[[nodiscard]] Path pci_devices(const Path& sys);
[[nodiscard]] std::optional<PciIdentity> identity(const Path& device);

/// A memory BAR and the physical address at which it starts.
struct Resource {
    Bar bar;
    std::uint64_t start = 0;
};

/// Reads the device's BARs from its `resource` file. Unlike a read of configuration space, that does not wake a
/// sleeping device.
[[nodiscard]] std::vector<Resource> memory_resources(const Path& device);
[[nodiscard]] std::vector<Bar> bars(const Path& device);

/// Returns the bridges above the device, starting with its root port.
[[nodiscard]] std::vector<PciAddress> bridges(const Path& device);
/// Returns the most PCIe lanes that the port above the device supports. Returns nothing if a hypervisor emulates that
/// port.
[[nodiscard]] std::optional<int> slot_width(const Path& device);
/// Returns the highest speed, in GT/s, of the port above the device. Returns nothing if a hypervisor emulates that
/// port.
[[nodiscard]] std::optional<double> slot_speed(const Path& device);
/// Reads a speed in GT/s from a file with text such as "16.0 GT/s PCIe". Returns 0 for "Unknown".
[[nodiscard]] double link_speed(const Path& path);

/// Returns false if the device's configuration space reads as all ones, as that of a dead device does. The read wakes a
/// sleeping device.
[[nodiscard]] std::optional<bool> is_config_space_readable(const Path& device);
/// Returns whether the device may start DMA transfers. Returns false for a device that does not answer.
[[nodiscard]] bool is_bus_master(const Path& device);

/// Returns true for vfio-pci and for its variant drivers, such as nvgrace_gpu_vfio_pci, whose names end the same way by
/// convention.
[[nodiscard]] bool is_vfio_driver(std::string_view driver);

} // namespace gpuvm::sysfs
