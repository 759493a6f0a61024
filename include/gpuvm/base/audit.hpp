#pragma once

#include "gpuvm/base/pci.hpp"

namespace gpuvm {

/// Something that a command did to the host or to a guest.
struct AuditEntry {
    /// Such as "bind".
    std::string_view action;
    std::string description;
    std::vector<PciAddress> devices = {};
    std::optional<std::string> domain = {};
};

/// Tells the system journal, with who asked for it. Does nothing on a host without one, and never waits for it.
void audit(const AuditEntry& entry);

} // namespace gpuvm
