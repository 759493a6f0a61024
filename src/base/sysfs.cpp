#include "gpuvm/base/sysfs.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cmath>

namespace gpuvm::sysfs {

std::optional<std::string> text(const Path& path) {
    // The kernel returns a whole attribute in one read. A second read, to see the end of the file, would only cost
    // time.
    const Fd file = Fd::open(path, O_RDONLY);
    std::string contents;
    return file && read_some(file.get(), contents) >= 0 ? std::optional(std::string(trim(contents))) : std::nullopt;
}

std::optional<std::string> link_name(const Path& path) {
    std::array<char, PATH_MAX> buffer; // NOLINT(*-member-init): readlink(2) fills what is used
    const long length = readlink(path.c_str(), buffer.data(), buffer.size());
    if (length < 0) {
        return std::nullopt;
    }
    const std::string_view target(buffer.data(), static_cast<std::size_t>(length));
    return std::string(target.substr(target.rfind('/') + 1));
}

Path pci_devices(const Path& sys) {
    return sys / "bus/pci/devices";
}

std::optional<PciIdentity> identity(const Path& device) {
    const auto address = PciAddress::parse(device.filename().string());
    const auto vendor = number<std::uint16_t>(device / "vendor", 16);
    const auto product = number<std::uint16_t>(device / "device", 16);
    const auto pci_class = PciClass::parse(text(device / "class").value_or(""));
    if (!address || !vendor || !product || !pci_class) {
        return std::nullopt;
    }
    return PciIdentity{*address, {*vendor, *product}, *pci_class};
}

std::vector<Resource> memory_resources(const Path& device) {
    // The flags of a resource, as the kernel's linux/ioport.h defines them.
    constexpr std::uint64_t memory = 0x200;
    constexpr std::uint64_t prefetchable = 0x2000;
    constexpr std::uint64_t memory_64_bit = 0x100000;
    constexpr std::uint64_t unassigned = 0x20000000;
    constexpr std::size_t bar_count = 6;

    const std::string table = text(device / "resource").value_or("");
    const auto lines = split(table, '\n');
    std::vector<Resource> resources;
    for (std::size_t index = 0; index < bar_count && index < lines.size(); ++index) {
        const auto fields = words(lines[index]);
        const auto field = [&](std::size_t at) {
            return fields.size() == 3 ? parse_number<std::uint64_t>(fields[at], 16).value_or(0) : 0;
        };
        const std::uint64_t start = field(0);
        const std::uint64_t end = field(1);
        const std::uint64_t flags = field(2);
        if ((flags & memory) != 0 && end > start) {
            resources.push_back({{.index = static_cast<int>(index),
                                  .size = end - start + 1,
                                  .assigned = start != 0 && (flags & unassigned) == 0,
                                  .is_64_bit = (flags & memory_64_bit) != 0,
                                  .prefetchable = (flags & prefetchable) != 0},
                                 start});
        }
    }
    return resources;
}

std::vector<Bar> bars(const Path& device) {
    std::vector<Bar> result;
    for (const Resource& resource : memory_resources(device)) {
        result.push_back(resource.bar);
    }
    return result;
}

std::vector<PciAddress> bridges(const Path& device) {
    // The device's folder is a symbolic link to "devices/pci0000:00/ROOT-PORT/.../DEVICE".
    std::error_code error;
    std::vector<PciAddress> found;
    for (const Path& part : std::filesystem::read_symlink(device, error).parent_path()) {
        if (const auto bridge = PciAddress::parse(part.string()); bridge && bridge->str() == part) {
            found.push_back(*bridge);
        }
    }
    return found;
}

std::optional<int> slot_width(const Path& device) {
    constexpr int most_lanes = 32; // The kernel reports 255 lanes for a port without a link.
    const auto width = number<int>(device / "../max_link_width");
    if (width <= 0 || width > most_lanes) {
        return std::nullopt;
    }
    // The PCI vendor IDs of the ports that QEMU, VMware, Amazon, Google and Microsoft emulate.
    constexpr std::array<std::uint16_t, 5> hypervisors{0x1b36, 0x15ad, 0x1d0f, 0x1ae0, 0x1414};
    const auto vendor = number<std::uint16_t>(device / "../vendor", 16);
    return has(hypervisors, vendor) ? std::nullopt : width;
}

std::optional<double> slot_speed(const Path& device) {
    const double speed = slot_width(device) ? link_speed(device / "../max_link_speed") : 0;
    return speed > 0 ? std::optional(speed) : std::nullopt;
}

double link_speed(const Path& path) {
    const std::string contents = text(path).value_or("");
    double speed = 0;
    std::from_chars(contents.data(), contents.data() + contents.size(), speed);
    return std::isfinite(speed) ? speed : 0;
}

std::optional<bool> is_config_space_readable(const Path& device) {
    // The IDs alone are not enough to read, because they are all ones in a healthy virtual function too.
    std::string header(16, '\0');
    const Fd config = Fd::open(device / "config", O_RDONLY);
    if (!config || read(config.get(), header.data(), header.size()) != std::ssize(header)) {
        return std::nullopt;
    }
    return header.find_first_not_of('\xff') != std::string::npos;
}

bool is_bus_master(const Path& device) {
    constexpr off_t command_register = 4;
    constexpr unsigned bus_master = 0x4;
    std::uint8_t command = 0;
    const Fd config = Fd::open(device / "config", O_RDONLY);
    return config && pread(config.get(), &command, 1, command_register) == 1 && command != 0xff &&
           (command & bus_master) != 0;
}

bool is_vfio_driver(std::string_view driver) {
    return driver.ends_with("vfio-pci") || driver.ends_with("vfio_pci");
}

} // namespace gpuvm::sysfs
