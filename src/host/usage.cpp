#include "gpuvm/host/usage.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/persistence.hpp"
#include "gpuvm/host/read.hpp"
#include "host/kernel_devices.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

bool console_is_on_framebuffer(const Path& root) {
    const Path consoles = root / "sys/class/vtconsole";
    const auto names = list_folder(consoles);
    return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
        return contains(sysfs::text(consoles / name / "name").value_or(""), "frame buffer") &&
               sysfs::text(consoles / name / "bind") == "1";
    });
}

/// Returns the name under which the firmware's framebuffer claims part of one of the device's BARs, or nothing if it
/// claims none.
std::optional<std::string> firmware_framebuffer(const Path& folder, const Path& root) {
    static const std::set<std::string_view> names{"BOOTFB", "efifb", "vesafb", "simplefb", "simple-framebuffer.0"};
    const std::string map = read_file(root / "proc/iomem").value_or("");
    for (const std::string_view line : split(map, '\n')) {
        const auto fields = words(line); // A line reads "start-end : name".
        if (fields.size() != 3 || !names.contains(fields[2])) {
            continue;
        }
        const std::uint64_t start = parse_number<std::uint64_t>(split(fields[0], '-').front(), 16).value_or(0);
        for (const sysfs::Resource& resource : sysfs::memory_resources(folder)) {
            if (resource.bar.assigned && start >= resource.start && start - resource.start < resource.bar.size) {
                return std::string(fields[2]);
            }
        }
    }
    return std::nullopt;
}

/// Returns why the device is taken to be the host's display, or nothing if it is not.
std::optional<std::string> describe_display_use(const Path& folder, const KernelDevices& kernel_devices,
                                                const Path& root) {
    if (kernel_devices.first_framebuffer && console_is_on_framebuffer(root)) {
        return "the kernel's console is on its framebuffer";
    }
    if (const auto name = firmware_framebuffer(folder, root)) {
        return "the firmware's framebuffer (" + *name + ") is in its memory";
    }
    if (sysfs::text(folder / "boot_vga") == "1") {
        return "the firmware chose it as the primary display";
    }
    return std::nullopt;
}

bool has_modeset(const Path& folder, const Path& root) {
    // Only root can read the parameter. For other users it counts as off, and they cannot see the holders anyway.
    return is_present(folder / "drm") && sysfs::text(root / "sys/module/nvidia_drm/parameters/modeset") == "Y";
}

/// Returns the processes that hold one of `nodes`, or nothing if the scan could not tell whether the device is in use.
std::optional<std::vector<Holder>> select_holders(const std::set<DeviceNode>& nodes, const HolderScan& scan) {
    std::map<int, Holder> by_pid;
    for (const auto& [node, holders] : scan.holders) {
        for (const Holder& holder : nodes.contains(node) ? holders : std::vector<Holder>()) {
            by_pid.emplace(holder.pid, holder);
        }
    }
    std::vector<Holder> holders;
    holders.reserve(by_pid.size());
    for (const auto& [pid, holder] : by_pid) {
        holders.push_back(holder);
    }
    // Even in an incomplete scan, one holder proves that the device is in use. The persistence daemon does not, since
    // gpuvm may make it let go.
    const bool is_certain =
        scan.complete || nodes.empty() || !std::ranges::all_of(holders, &Holder::is_persistence_daemon);
    return is_certain ? std::optional(holders) : std::nullopt;
}

/// Fills in a device's usage except its holders. Returns the device nodes through which a process would hold it.
std::set<DeviceNode> read_usage_except_holders(PciDevice& device, const Path& root) {
    const Path folder = device_folder(device.address, root);
    const KernelDevices kernel_devices = find_kernel_devices(device, root);
    device.usage = Usage{.services = describe_host_uses(kernel_devices, root)};
    if (device.pci_class.is_display() && !device.on_vfio()) {
        device.usage->display = describe_display_use(folder, kernel_devices, root);
    }
    if (device.driver == "nvidia") {
        device.usage->modeset = has_modeset(folder, root);
        device.usage->persistence = read_persistence(device.address);
    }
    return kernel_devices.nodes;
}

} // namespace

void UsageReader::read(PciDevice& device) {
    const std::set<DeviceNode> nodes = read_usage_except_holders(device, root_);
    device.usage->holders = select_holders(nodes, finder_.scan(nodes));
}

void UsageReader::read(Host& host, const std::vector<PciAddress>& addresses) {
    std::map<PciAddress, std::set<DeviceNode>> nodes;
    std::set<DeviceNode> all_nodes;
    for (const PciAddress address : addresses) {
        PciDevice& device = host.devices.at(address);
        nodes[address] = read_usage_except_holders(device, root_);
        all_nodes.insert(nodes[address].begin(), nodes[address].end());
    }
    const HolderScan scan = finder_.scan(all_nodes);
    for (const auto& [address, own] : nodes) {
        host.devices.at(address).usage->holders = select_holders(own, scan);
    }
}

std::optional<std::vector<Holder>> UsageReader::holders(const PciDevice& device) {
    const std::set<DeviceNode> nodes = find_kernel_devices(device, root_).nodes;
    return select_holders(nodes, finder_.scan(nodes));
}

} // namespace gpuvm
