#pragma once

#include "gpuvm/domain/machine.hpp"
#include "plan/layout/changes.hpp"

namespace gpuvm {

struct CpuChange {
    std::optional<std::uint32_t> bits = {};
    bool gigabyte_pages = false;
};

/// The settings that make an x86 guest's CPU so, in the terms that this libvirt understands.
[[nodiscard]] DomainSettings plan_cpu_settings(const Definition& definition, const GuestCpu& cpu,
                                               const Hypervisor& hypervisor, CpuChange change);

} // namespace gpuvm
