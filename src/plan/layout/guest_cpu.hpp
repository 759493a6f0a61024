#pragma once

#include "gpuvm/domain/hardware/machine.hpp"
#include "plan/layout/changes.hpp"

/// Changes the physical address bits and the 1 GiB pages of an x86 guest's CPU.
namespace gpuvm {

/// What must change in the guest's CPU.
struct CpuChange {
    /// The new number of physical address bits. Without a value, the number stays as it is.
    std::optional<std::uint32_t> bits = {};
    /// Whether to turn on 1 GiB pages (pdpe1gb).
    bool gigabyte_pages = false;
};

/// Returns the settings that make this change, in a form that this version of libvirt understands.
[[nodiscard]] DomainSettings plan_cpu_settings(const Definition& definition, const GuestCpu& cpu,
                                               const Hypervisor& hypervisor, CpuChange change);

} // namespace gpuvm
