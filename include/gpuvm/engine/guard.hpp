#pragma once

#include "gpuvm/domain/definition.hpp"
#include "gpuvm/plan/checks/devices.hpp"

/// What libvirt's hook does for a domain that binds on start. libvirt is waiting for it, and so may be an `attach` that
/// holds the host's lock, so it calls neither. Both functions return warnings.
namespace gpuvm {

/// Throws to refuse the start. Turns persistence mode off.
[[nodiscard]] Findings guard_start(const Definition& definition);
/// Turns it back on.
[[nodiscard]] Findings guard_stop(const Definition& definition);

} // namespace gpuvm
