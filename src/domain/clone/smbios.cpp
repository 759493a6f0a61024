#include "gpuvm/domain/clone/smbios.hpp"

#include "gpuvm/base/ranges.hpp"

#include <array>

namespace gpuvm {

XmlElement ensure_smbios(const Definition& definition) {
    constexpr std::array<std::string_view, 3> architectures{"x86_64", "i686", "aarch64"};
    XmlElement root = definition.root();
    const XmlElement os = root.child("os");
    const auto mode = os.child("smbios").attribute("mode");
    if (mode == "host" || !has(architectures, os.child("type").attribute("arch").value_or("x86_64"))) {
        return {};
    }
    for (XmlElement information : root.children("sysinfo")) {
        if (information.attribute("type") != "smbios") {
            continue;
        }
        if (mode == "sysinfo") {
            return information;
        }
        information.remove(); // The guest has not seen these values so far, and must not see them now.
    }
    root.ensure("os").ensure("smbios").set("mode", "sysinfo");
    return root.add("sysinfo", {{"type", "smbios"}});
}

} // namespace gpuvm
