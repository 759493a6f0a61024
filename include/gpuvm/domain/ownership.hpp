#pragma once

#include "gpuvm/domain/buses.hpp"
#include "gpuvm/domain/settings.hpp"

#include <map>

namespace gpuvm {

/// Why a device is in a domain: as a function of a GPU's card, by --with, or as an NVSwitch of a whole board.
enum class Role { card, companion, fabric };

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
    /// It is placed so that it can be unplugged.
    bool hot_plug = false;

    bool operator==(const OwnedDevice&) const = default;
};

/// A PCI controller that gpuvm added.
struct OwnedPort {
    PciAddress place;
    BusKind kind = BusKind::root_port;
    /// For hot-plug: it stays while it is idle.
    bool reserved = false;

    /// A root port on the root bus.
    [[nodiscard]] bool is_plain() const { return kind == BusKind::root_port && place.bus == 0; }

    bool operator==(const OwnedPort&) const = default;
};

/// Options of `attach` that hold for all of a domain's cards, until the last has left.
struct LayoutOptions {
    bool numa = false;
    bool p2p = false;
    bool hide_kvm = false;

    [[nodiscard]] LayoutOptions with(LayoutOptions more) const {
        return {numa || more.numa, p2p || more.p2p, hide_kvm || more.hide_kvm};
    }

    bool operator==(const LayoutOptions&) const = default;
};

/// What gpuvm has put into a definition. It is kept in that definition's <metadata>.
struct Ownership {
    std::map<PciAddress, OwnedDevice> devices;
    /// By controller index.
    std::map<std::uint32_t, OwnedPort> ports;
    LayoutOptions layout_options = {};
    AppliedDomainSettings tuning = {};

    /// It has neither a device nor a reserved port.
    [[nodiscard]] bool is_idle() const;

    bool operator==(const Ownership&) const = default;
};

/// Empty for a clone, whose record names another UUID. Throws `format-newer` or `bad-xml`.
[[nodiscard]] Ownership read_ownership(const Definition& definition);

/// The same, whichever domain the record names.
[[nodiscard]] Ownership read_any_ownership(const Definition& definition);
/// Removes the record if it is idle.
void write_ownership(Definition& definition, const Ownership& ownership);

} // namespace gpuvm
