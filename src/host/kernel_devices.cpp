#include "host/kernel_devices.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/read.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <net/if.h>

namespace gpuvm {
namespace {

namespace fs = std::filesystem;

/// Returns the disk nvme0n2 for the name nvme0c1n2, or nothing for other names. With NVMe multipath, only the hidden
/// nvme0c1n2 is below the controller in sysfs.
std::optional<std::string> multipath_disk(const std::string& name) {
    const std::size_t controller = name.find('c');
    const std::size_t namespace_start = name.rfind('n');
    if (!name.starts_with("nvme") || controller == std::string::npos || namespace_start < controller) {
        return std::nullopt;
    }
    return name.substr(0, controller) + name.substr(namespace_start);
}

void inspect_folder(const Path& folder, const Path& root, KernelDevices& found, std::vector<Path>& pending) {
    const std::string name = folder.filename();
    const std::string parent = folder.parent_path().filename();
    if (const auto number = sysfs::text(folder / "dev")) {
        const bool block = sysfs::link_name(folder / "subsystem") == "block";
        if (const auto node = DeviceNode::parse(*number, block)) {
            found.nodes.insert(*node);
        }
        if (block) {
            found.block_devices.push_back(folder);
        }
    }
    if (const auto disk = multipath_disk(name)) {
        pending.push_back(root / "sys/block" / *disk);
    }
    if (parent == "net") {
        found.interfaces.push_back(folder);
    }
    found.hidden_interface = found.hidden_interface || (name == "net" && list_folder(folder).empty());
    found.first_framebuffer = found.first_framebuffer || (parent == "graphics" && name == "fb0");
}

/// Adds the device nodes of NVIDIA's driver, which registers none of them in sysfs.
void add_nvidia_nodes(const PciDevice& device, const Path& root, std::set<DeviceNode>& nodes) {
    constexpr unsigned gpu_major = 195;
    constexpr unsigned control_minor = 255;
    const auto add_all = [&](unsigned major) {
        for (unsigned minor = 0; minor <= control_minor; ++minor) {
            nodes.insert({false, major, minor});
        }
    };
    const auto number_on_line = [](const Path& file, std::string_view label, bool last) {
        const std::string text = read_file(file).value_or("");
        std::optional<unsigned> number;
        for (const std::string_view line : split(text, '\n')) {
            if (contains(line, label)) {
                number = parse_number<unsigned>(last ? words(line).back() : words(line).front());
            }
        }
        return number;
    };
    if (device.driver == "nvidia") {
        const Path information = root / "proc/driver/nvidia/gpus" / device.address.str() / "information";
        if (const auto minor = number_on_line(information, "Device Minor:", true)) {
            nodes.insert({false, gpu_major, *minor});
        } else {
            add_all(gpu_major); // The GPU's minor number is unknown, so a user of any GPU counts.
        }
    } else if (device.driver == "nvidia-nvswitch") {
        if (const auto major = number_on_line(root / "proc/devices", " nvidia-nvswitch", false)) {
            add_all(*major);
        }
    }
}

std::optional<std::string> mount_point(DeviceNode disk, const Path& root) {
    const std::string table = read_file(root / "proc/self/mountinfo").value_or("");
    for (const std::string_view line : split(table, '\n')) {
        if (const auto fields = words(line); fields.size() > 4 && DeviceNode::parse(fields[2], true) == disk) {
            return std::string(fields[4]);
        }
    }
    return std::nullopt;
}

std::optional<std::string> describe_disk_use(const Path& folder, const Path& root) {
    const std::string name = folder.filename();
    const DeviceNode node = DeviceNode::parse(sysfs::text(folder / "dev").value_or(""), true).value_or(DeviceNode{});
    if (const auto point = mount_point(node, root)) {
        return fmt::format("{} is mounted on {}", name, *point);
    }
    if (contains(read_file(root / "proc/swaps").value_or(""), "/dev/" + name + " ")) {
        return name + " is swap space";
    }
    if (const auto users = list_folder(folder / "holders"); !users.empty()) {
        return fmt::format("{} is part of {}", name, join(users));
    }
    // Btrfs, ZFS and mounts in other namespaces show in none of the tables above, but each claims the disk exclusively.
    const Path path = root / "dev" / name;
    if (DeviceNode::at(path) == node && !Fd::open(path, O_RDONLY | O_EXCL | O_NONBLOCK) && errno == EBUSY) {
        return name + " is claimed by a file system or a storage pool";
    }
    return std::nullopt;
}

std::optional<std::string> describe_interface_use(const Path& folder) {
    const std::string name = folder.filename();
    if (const auto master = sysfs::link_name(folder / "master")) {
        return fmt::format("{} belongs to {}", name, *master);
    }
    const unsigned flags = sysfs::number<unsigned>(folder / "flags", 16).value_or(0);
    return (flags & IFF_UP) != 0 ? std::optional(name + " is up") : std::nullopt;
}

} // namespace

KernelDevices find_kernel_devices(const PciDevice& device, const Path& root) {
    // The search skips these large folders, which hold attributes and no devices.
    static const std::set<std::string> attribute_folders{"power",  "msi_irqs", "link",       "queue",
                                                         "queues", "mq",       "statistics", "widgets"};
    KernelDevices found;
    for (std::vector<Path> pending{device_folder(device.address, root)}; !pending.empty();) {
        const Path folder = std::move(pending.back());
        pending.pop_back();
        inspect_folder(folder, root, found, pending);
        std::error_code gone;
        for (fs::directory_iterator entry(folder, gone); entry != fs::directory_iterator(); entry.increment(gone)) {
            if (!entry->is_symlink(gone) && entry->is_directory(gone) &&
                !attribute_folders.contains(entry->path().filename())) {
                pending.push_back(entry->path());
            }
        }
    }
    add_nvidia_nodes(device, root, found.nodes);
    if (device.on_vfio() && device.iommu_group) {
        const Path group = root / "sys/class/vfio" / std::to_string(*device.iommu_group) / "dev";
        if (const auto node = DeviceNode::parse(sysfs::text(group).value_or(""), false)) {
            found.nodes.insert(*node);
        }
    }
    return found;
}

std::vector<std::string> describe_host_uses(const KernelDevices& kernel_devices, const Path& root) {
    std::vector<std::string> services;
    for (const Path& folder : kernel_devices.block_devices) {
        if (auto service = describe_disk_use(folder, root)) {
            services.push_back(std::move(*service));
        }
    }
    for (const Path& folder : kernel_devices.interfaces) {
        if (auto service = describe_interface_use(folder)) {
            services.push_back(std::move(*service));
        }
    }
    if (kernel_devices.hidden_interface) {
        services.emplace_back("its interface is in another network namespace");
    }
    return services;
}

} // namespace gpuvm
