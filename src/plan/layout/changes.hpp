#pragma once

#include "gpuvm/domain/settings.hpp"
#include "gpuvm/plan/checks/devices.hpp"

namespace gpuvm {

/// What one concern asks of a definition, and why.
struct LayoutChanges {
    DomainSettings tuning = {};
    std::vector<std::string> reasons = {};
    Findings findings = {};
    /// It would differ with another libvirt or QEMU.
    bool depends_on_versions = false;

    void add(const LayoutChanges& more);
};

/// `version-too-old` if libvirt cannot set a QEMU property of a device. `purpose` is the option that needs that.
[[nodiscard]] Findings check_overrides(const Hypervisor& hypervisor, const std::string& purpose);

} // namespace gpuvm
