#include "plan/layout/changes.hpp"

#include <fmt/core.h>

namespace gpuvm {

void LayoutChanges::add(const LayoutChanges& more) {
    const auto extend = [](auto& list, const auto& extra) { list.insert(list.end(), extra.begin(), extra.end()); };
    extend(domain_settings.settings, more.domain_settings.settings);
    extend(domain_settings.arguments, more.domain_settings.arguments);
    extend(reasons, more.reasons);
    extend(findings, more.findings);
    depends_on_versions = depends_on_versions || more.depends_on_versions;
}

Findings check_qemu_override_support(const Hypervisor& hypervisor, const std::string& purpose) {
    // libvirt has <qemu:override> since 8.2, but before 8.5 it could crash the daemon.
    constexpr Version first_safe_version{8, 5};
    if (hypervisor.libvirt >= first_safe_version) {
        return {};
    }
    return {{codes::version_too_old, fmt::format("libvirt {} is too old for {}", hypervisor.libvirt.str(), purpose),
             purpose + " needs <qemu:override>, which works in libvirt " + first_safe_version.str() + " and later",
             "upgrade libvirt, or leave out " + purpose}};
}

} // namespace gpuvm
