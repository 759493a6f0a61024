#include "virt/failure.hpp"

#include "gpuvm/base/text.hpp"

#include <libvirt/virterror.h>

namespace gpuvm::virt {

Error failure(Code code, std::string message, std::string fix) {
    // QEMU's complaints come as several lines.
    std::vector<std::string> lines;
    for (const std::string_view line : split(trim(virGetLastErrorMessage()), '\n')) {
        lines.emplace_back(line);
    }
    return {code, std::move(message), "libvirt: " + join(lines, " / "), std::move(fix)};
}

Error read_failure(const std::string& what) {
    if (virGetLastErrorCode() == VIR_ERR_NO_DOMAIN) {
        return failure(codes::unknown_domain, "could not read " + what, "'virsh list --all' shows the domains");
    }
    return failure(codes::libvirt_unreachable, "could not read " + what, "check that libvirtd is running");
}

} // namespace gpuvm::virt
