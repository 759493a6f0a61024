#pragma once

#include "gpuvm/domain/definition.hpp"

#include <map>

namespace gpuvm {

/// Why a device is in a domain: as a function of a GPU's card, or by --with.
enum class Role { card, companion };

/// By --bind on-start: libvirt takes the device when the guest starts, once gpuvm's hook has checked it.
struct Guard {
    /// The codes that --force named.
    std::vector<std::string> forced = {};

    bool operator==(const Guard&) const = default;
};

struct OwnedDevice {
    PciIdentity identity;
    Role role = Role::card;
    std::optional<Guard> guard = {};

    bool operator==(const OwnedDevice&) const = default;
};

/// What gpuvm has put into a definition. It is kept in that definition's <metadata>.
struct Ownership {
    std::map<PciAddress, OwnedDevice> devices;
    /// The root ports that gpuvm added: the slot of each on the root bus, by controller index.
    std::map<std::uint32_t, std::uint32_t> ports;

    bool operator==(const Ownership&) const = default;
};

/// Empty for a clone, whose record names another UUID. Throws `format-newer` or `bad-xml`.
[[nodiscard]] Ownership read_ownership(const Definition& definition);

/// The same, whichever domain the record names.
[[nodiscard]] Ownership read_any_ownership(const Definition& definition);
/// With no devices left, removes the record.
void write_ownership(Definition& definition, const Ownership& ownership);

} // namespace gpuvm
