#pragma once

#include "gpuvm/base/job_id.hpp"
#include "gpuvm/domain/definition.hpp"
#include "gpuvm/virt/connection.hpp"

/// Finds the UEFI firmware and variables of a template.
namespace gpuvm {

/// Returns the file with the template's UEFI variables, for the copy to start from. Returns nothing if the template has
/// none, or has never booted.
///
/// Before libvirt 9.2, a domain with firmware='efi' names neither that file nor its loader. Both are then written into
/// `definition`. This may define the job's domain with other contents, so the caller defines the copy afterwards.
[[nodiscard]] std::optional<Path> resolve_uefi_variables(const virt::Connection& connection, Definition& definition,
                                                         const JobId& id);

} // namespace gpuvm
