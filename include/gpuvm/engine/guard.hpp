#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/domain/definition.hpp"

/// What gpuvm's libvirt hook does for a domain that binds on start. libvirt waits for the hook, and an `attach` that
/// holds the host's lock may wait for libvirt. So these functions neither call libvirt nor take the lock.
namespace gpuvm {

/// Runs before the guest starts: checks its cards, and turns their persistence mode off. Throws to refuse the start,
/// and otherwise returns warnings.
[[nodiscard]] Findings guard_start(const Definition& definition);

/// Runs after the guest has stopped: turns persistence mode on again where it was on. Returns warnings.
[[nodiscard]] Findings guard_stop(const Definition& definition);

} // namespace gpuvm
