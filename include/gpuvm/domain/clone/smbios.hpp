#pragma once

#include "gpuvm/domain/definition.hpp"

/// Lets gpuvm add values to a guest's SMBIOS tables.
namespace gpuvm {

/// Returns the <sysinfo> element that the guest's SMBIOS tables are made from, and adds and enables it if needed.
/// Returns a null element if the guest has the host's tables, or if QEMU has no SMBIOS for its architecture.
[[nodiscard]] XmlElement ensure_smbios(const Definition& definition);

} // namespace gpuvm
