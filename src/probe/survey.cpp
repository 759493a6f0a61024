#include "gpuvm/probe/survey.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <sys/utsname.h>

namespace gpuvm::probe {
namespace {

bool is_locked_down(const Path& sys) {
    const auto lockdown = sysfs::text(sys / "kernel/security/lockdown");
    // Four bytes of attributes, and then the value.
    const auto secure_boot = read_file(sys / "firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c");
    return (lockdown && !contains(*lockdown, "[none]")) ||
           (secure_boot && secure_boot->size() == 5 && secure_boot->back() == 1) ||
           sysfs::text(sys / "module/module/parameters/sig_enforce") == "Y";
}

bool is_installed(const Path& root, const std::string& release) {
    // Debian gives the module other names.
    constexpr std::array<std::string_view, 4> names{"nvidia", "nvidia-current", "nvidia-current-open", "nvidia-tesla"};
    const std::string listing = read_file(root / "lib/modules" / release / "modules.dep").value_or("");
    for (const std::string_view line : split(listing, '\n')) {
        const std::string_view path = line.substr(0, line.find(".ko"));
        if (has(names, path.substr(path.rfind('/') + 1))) {
            return true;
        }
    }
    const Path dkms = root / "var/lib/dkms";
    for (const std::string& package : list_folder(dkms)) {
        for (const std::string& build : list_folder(dkms / package)) {
            if (package.starts_with("nvidia") && build.starts_with("kernel-" + release + "-")) {
                return true;
            }
        }
    }
    return false;
}

} // namespace

protocol::Modules survey_modules(const Path& root, const std::string& release) {
    const Path sys = root / "sys";
    const auto version = sysfs::text(sys / "module/nvidia/version");
    return {version, version || is_installed(root, release), is_present(sys / "module/nvidia_uvm"),
            is_locked_down(sys)};
}

protocol::System survey_system() {
    protocol::System system;
    const Path folder = sysfs::pci_devices("/sys");
    for (const std::string& name : list_folder(folder)) {
        const Path device = folder / name;
        const auto identity = sysfs::identity(device);
        if (!identity || identity->pci_class.is_bridge()) {
            continue;
        }
        protocol::GuestDevice found{*identity, sysfs::link_name(device / "driver"), sysfs::bars(device),
                                    sysfs::bridges(device)};
        found.slot_width = identity->is_nvidia_gpu() ? sysfs::slot_width(device) : std::nullopt;
        system.pci.push_back(found);
    }
    utsname kernel{};
    uname(&kernel);
    system.modules = survey_modules("/", kernel.release);
    if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
        system.visible_devices = visible;
    }
    return system;
}

std::map<PciAddress, protocol::Numbers> xids_in(std::string_view log) {
    // "NVRM: Xid (PCI:0000:3b:00): 79, pid=..."; old drivers leave "PCI:" out, and MIG adds " GPU-I:05".
    constexpr std::string_view mark = "NVRM: Xid (";
    std::map<PciAddress, protocol::Numbers> xids;
    for (std::string_view line : split(log, '\n')) {
        const std::size_t start = line.find(mark);
        const std::size_t end = line.find("): ", start);
        if (end == std::string_view::npos) {
            continue;
        }
        const std::string_view rest = line.substr(end + 3);
        line.remove_prefix(start + mark.size());
        line.remove_prefix(line.starts_with("PCI:") ? 4 : 0);
        const auto address = PciAddress::parse(line.substr(0, line.find_first_of(" )")));
        const auto number = parse_number<std::int64_t>(rest.substr(0, rest.find(',')));
        if (address && number) {
            xids[*address].push_back(*number);
        }
    }
    return xids;
}

std::string read_kernel_log() {
    // Each read gives one record. EPIPE means that older ones have been overwritten.
    const Fd device = Fd::open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
    std::string log;
    for (long count = 1; device && (count > 0 || (count < 0 && errno == EPIPE));) {
        count = read_some(device.get(), log);
    }
    return log;
}

} // namespace gpuvm::probe
