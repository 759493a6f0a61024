#include "virt/libvirt_error.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/text.hpp"

#include <libvirt/virterror.h>

namespace gpuvm::virt {

Error libvirt_error(Code code, std::string message, std::string fix) {
    // An error from QEMU may have several lines.
    std::vector<std::string> lines;
    for (const std::string_view line : split(trim(virGetLastErrorMessage()), '\n')) {
        lines.emplace_back(line);
    }
    return {code, std::move(message), "libvirt: " + join(lines, " / "), std::move(fix)};
}

Error libvirt_read_error(const std::string& what) {
    if (virGetLastErrorCode() == VIR_ERR_NO_DOMAIN) {
        return libvirt_error(codes::unknown_domain, "could not read " + what,
                             "to list the domains, run: " + virsh_command({"list", "--all"}));
    }
    return libvirt_error(codes::libvirt_unreachable, "could not read " + what, "check that libvirtd is running");
}

} // namespace gpuvm::virt
