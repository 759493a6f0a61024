#include "gpuvm/host/modules.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/read.hpp"

#include <fnmatch.h>
#include <sys/utsname.h>

#include <algorithm>

namespace gpuvm {

std::string kernel_release() {
    utsname system{};
    uname(&system);
    return system.release;
}

std::optional<std::string> driver_module(const std::string& driver, const Path& root) {
    const Path folder = root / "sys/bus/pci/drivers" / driver;
    if (!is_present(folder)) { // A driver that is not loaded cannot be built in.
        std::string name = driver;
        std::replace(name.begin(), name.end(), '-', '_');
        return name;
    }
    return is_present(folder / "module/initstate") ? sysfs::link_name(folder / "module") : std::nullopt;
}

std::string find_vfio_driver(PciAddress address, const Path& root) {
    const std::string alias = "vfio_" + sysfs::text(device_folder(address, root) / "modalias").value_or("");
    const std::string table = read_file(root / "lib/modules" / kernel_release() / "modules.alias").value_or("");
    for (const std::string_view line : split(table, '\n')) {
        if (!line.starts_with("alias vfio_pci:")) {
            continue;
        }
        if (const auto fields = words(line); fields.size() == 3 && fields[2] != "vfio_pci" &&
                                             fnmatch(std::string(fields[1]).c_str(), alias.c_str(), 0) == 0) {
            return std::string(fields[2]);
        }
    }
    return "vfio-pci";
}

} // namespace gpuvm
