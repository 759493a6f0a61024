#include "gpuvm/host/platform.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "host/hooks.hpp"
#include "host/numa_nodes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

/// Returns the first word after "KEY:" in a file such as /proc/meminfo.
std::string_view table_value(std::string_view table, std::string_view key) {
    for (const std::string_view line : split(table, '\n')) {
        if (const std::size_t colon = line.find(':');
            colon != std::string::npos && trim(line.substr(0, colon)) == key) {
            const auto fields = words(line.substr(colon + 1));
            return fields.empty() ? "" : fields.front();
        }
    }
    return "";
}

std::optional<bool> remaps_interrupts(const Path& root) {
    const Path folder = root / "sys/kernel/irq";
    std::optional<bool> remaps;
    for (const std::string& irq : list_folder(folder)) {
        if (const auto chip = sysfs::text(folder / irq / "chip_name")) {
            remaps = chip->starts_with("IR-");
            if (*remaps) {
                break;
            }
        }
    }
    return remaps;
}

bool allows_unsafe_interrupts(const Host& host, const Path& root) {
    if (const auto loaded = sysfs::text(root / "sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts")) {
        return loaded == "Y";
    }
    // The module is not loaded yet, so look at the options that it will be loaded with.
    std::vector<std::string> settings = host.kernel_arguments;
    for (const std::string& name : list_folder(root / "etc/modprobe.d")) {
        const std::string text = name.ends_with(".conf") ? read_file(root / "etc/modprobe.d" / name).value_or("") : "";
        for (const std::string_view line : split(text, '\n')) {
            if (const auto fields = words(line); fields.size() > 2 && fields[0] == "options") {
                std::transform(
                    fields.begin() + 2, fields.end(), std::back_inserter(settings),
                    [&](std::string_view option) { return std::string(fields[1]).append(".").append(option); });
            }
        }
    }
    return std::any_of(settings.begin(), settings.end(), [](std::string setting) {
        std::replace(setting.begin(), setting.end(), '-', '_');
        const auto parts = split(setting, '=');
        return parts.front() == "vfio_iommu_type1.allow_unsafe_interrupts" &&
               (parts.size() == 1 || parts.back() == "1" || lower(parts.back()) == "y");
    });
}

std::optional<Memory> read_memory(const Path& root) {
    const std::string table = read_file(root / "proc/meminfo").value_or("");
    const auto available = parse_number<std::uint64_t>(table_value(table, "MemAvailable"));
    if (!available) {
        return std::nullopt;
    }
    Memory memory{*available << 10U, parse_number<std::uint64_t>(table_value(table, "Hugepagesize")).value_or(0)
                                         << 10U};
    const Path pools = root / "sys/kernel/mm/hugepages";
    for (const std::string& name : list_folder(pools)) {
        const auto count = [&](const char* file) {
            return sysfs::number<std::uint64_t>(pools / name / file).value_or(0);
        };
        // The folder has a name such as "hugepages-2048kB".
        if (const auto size = parse_number<std::uint64_t>(split(split(name, '-').back(), 'k').front())) {
            const std::uint64_t free = count("free_hugepages");
            memory.free_huge_pages[*size << 10U] = free == 0 ? 0 : free - std::min(free, count("resv_hugepages"));
        }
    }
    return memory;
}

void read_processor(const Path& root, Platform& platform) {
    // Only the first CPU is read, since reading the whole file is slow on a large machine.
    const Fd file = Fd::open(root / "proc/cpuinfo", O_RDONLY);
    std::string table;
    for (std::array<char, 2048> piece{}; file && !contains(table, "\n\n");) {
        const long count = read(file.get(), piece.data(), piece.size());
        if (count <= 0) {
            break;
        }
        table.append(piece.data(), static_cast<std::size_t>(count));
    }
    if (const std::string_view vendor = table_value(table, "vendor_id"); !vendor.empty()) {
        platform.cpu_vendor = vendor;
    }
    if (!table_value(table, "flags").empty()) {
        platform.gigabyte_pages = has(words(table), "pdpe1gb");
    }
    platform.address_bits = parse_number<std::uint8_t>(table_value(table, "address sizes"));
}

} // namespace

Platform read_platform(const Host& host, const Path& root) {
    Platform platform{.interrupt_remapping = remaps_interrupts(root),
                      .memory = read_memory(root),
                      .hook_calls = find_libvirt_calls(root),
                      .nodes = read_numa_nodes(root)};
    if (platform.interrupt_remapping == false) {
        platform.unsafe_interrupts = allows_unsafe_interrupts(host, root);
    }
    read_processor(root, platform);
    return platform;
}

} // namespace gpuvm
