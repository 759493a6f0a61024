#pragma once

#include "gpuvm/base/pci.hpp"

/// The audit trail: gpuvm records each change in systemd's journal.
namespace gpuvm {

/// Something that a command did to the host or to a guest.
struct AuditEntry {
    /// A short name for the kind of change, such as "bind".
    std::string_view action;
    std::string description;
    std::vector<PciAddress> devices = {};
    std::optional<std::string> domain = {};
};

/// Sends the entry to systemd's journal, with the name of the user who ran the command. It never waits for the journal,
/// and does nothing on a host that has none.
void audit(const AuditEntry& entry);

} // namespace gpuvm
