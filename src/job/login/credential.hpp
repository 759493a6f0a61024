#pragma once

#include "gpuvm/domain/definition.hpp"
#include "job/login/cloud_init_seed.hpp"

/// Passes a job's login to its guest as a systemd credential.
namespace gpuvm {

/// Adds a systemd credential to the copy's SMBIOS tables. With systemd 252 or later, the guest then has the job's keys
/// and an address of its own, even if it has no guest agent and its cloud-init is disabled.
[[nodiscard]] Definition with_login_credential(Definition copy, const GuestBootConfig& config);

} // namespace gpuvm
