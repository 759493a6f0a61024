#pragma once

#include "gpuvm/plan/checks/devices.hpp"

namespace gpuvm {

/// What --force overrides at `attach` stays overridden at each start.
[[nodiscard]] Guard guard_forcing(const std::vector<Code>& forced);

/// The devices with managed='yes' that libvirt would unbind from the host if it started this domain now.
[[nodiscard]] std::vector<PciAddress> functions_taken_at_start(const Host& host, const Definition& definition);

/// What the hook checks when a domain that binds on start is about to start. A clone is guarded like its original.
[[nodiscard]] Findings check_guarded_start(const Host& host, const Definition& definition);

} // namespace gpuvm
