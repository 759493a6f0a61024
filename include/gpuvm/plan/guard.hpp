#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/domain/definition.hpp"
#include "gpuvm/domain/edit/ownership.hpp"
#include "gpuvm/host/host.hpp"

/// The checks for `attach --bind on-start`. gpuvm's libvirt hook runs them, as `gpuvm guard`, before each start.
namespace gpuvm {

/// Makes the record that the hook reads. The codes that --force overrides at `attach` stay overridden at each start.
[[nodiscard]] Guard make_guard(const std::vector<Code>& forced);

/// Returns the devices with managed='yes' that libvirt would take from the host if it started this domain now.
[[nodiscard]] std::vector<PciAddress> functions_taken_at_start(const Host& host, const Definition& definition);

/// Reports why a domain that binds on start must not start now. A clone of such a domain is checked like its original.
[[nodiscard]] Findings check_guarded_start(const Host& host, const Definition& definition);

} // namespace gpuvm
