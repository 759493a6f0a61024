#pragma once

#include "gpuvm/domain/edit/settings.hpp"
#include "gpuvm/domain/hardware/buses.hpp"

#include <map>

/// Reads and writes gpuvm's metadata in a definition, which records what gpuvm has added, so that `detach` can remove
/// exactly that.
namespace gpuvm {

/// Why a device is in a domain: it is a function of a GPU's card (card), --with named it (companion), or it is an
/// NVSwitch of a whole board (fabric).
enum class Role { card, companion, fabric };

/// Marks a device that was attached with --bind on-start. libvirt binds such a device when the guest starts, after the
/// hook `gpuvm guard` has checked it.
struct Guard {
    /// The finding codes that --force named, which the hook ignores.
    std::vector<std::string> forced = {};

    bool operator==(const Guard&) const = default;
};

/// A host device that gpuvm added to the definition, or adopted.
struct OwnedDevice {
    PciIdentity identity;
    Role role = Role::card;
    std::optional<Guard> guard = {};
    /// Whether the device is placed so that it can be unplugged from the running guest.
    bool hot_plug = false;

    bool operator==(const OwnedDevice&) const = default;
};

/// A PCI controller that gpuvm added.
struct OwnedPort {
    /// The controller's address in the guest.
    PciAddress place;
    BusKind kind = BusKind::root_port;
    /// Whether the port is reserved for hot-plug. A reserved port stays in the definition while it is empty.
    bool reserved = false;

    [[nodiscard]] bool is_root_port_on_root_bus() const { return kind == BusKind::root_port && place.bus == 0; }

    bool operator==(const OwnedPort&) const = default;
};

/// The options of `attach` that apply to all of a domain's cards, until the last card is detached.
struct LayoutOptions {
    bool numa = false;
    bool p2p = false;
    bool hide_kvm = false;

    /// Returns the options that are on either here or in `more`.
    [[nodiscard]] LayoutOptions with(LayoutOptions more) const {
        return {numa || more.numa, p2p || more.p2p, hide_kvm || more.hide_kvm};
    }

    bool operator==(const LayoutOptions&) const = default;
};

/// A domain's part of each of some cards that stay on a host's driver. sharing::ShareRecord explains the members.
struct DomainShare {
    std::vector<PciAddress> gpus;
    std::uint64_t memory_bytes = 0;
    std::uint64_t file_bytes = 0;
    std::optional<unsigned> compute_percent = {};
    bool mps = false;
    std::string from = {};

    /// Returns the cards, or none if they are another host's. Such an address says nothing about this host's card.
    [[nodiscard]] std::vector<PciAddress> local_gpus() const { return from.empty() ? gpus : std::vector<PciAddress>(); }

    bool operator==(const DomainShare&) const = default;
};

/// Everything that gpuvm has put into a definition. It is stored in that definition's <metadata>.
struct Ownership {
    std::map<PciAddress, OwnedDevice> devices = {};
    /// gpuvm's PCI controllers, by their index.
    std::map<std::uint32_t, OwnedPort> ports = {};
    LayoutOptions layout_options = {};
    AppliedDomainSettings domain_settings = {};
    std::optional<DomainShare> share = {};
    /// What the share's device needs in the rest of the definition, such as <maxMemory>.
    AppliedDomainSettings share_settings = {};

    /// Returns whether gpuvm has neither a host device nor a reserved port in the definition. A share does not count.
    [[nodiscard]] bool is_idle() const;

    bool operator==(const Ownership&) const = default;
};

/// Reads gpuvm's metadata, of versions 1 to 5. The result is empty if the metadata names another UUID, as it does in
/// a cloned domain. Throws `format-newer` or `bad-xml`.
[[nodiscard]] Ownership read_ownership(const Definition& definition);

/// Reads gpuvm's metadata like `read_ownership`, but also if it names another domain's UUID.
[[nodiscard]] Ownership read_any_ownership(const Definition& definition);
/// Writes gpuvm's metadata as version 3, 4 or 5, or removes it if `ownership` is idle and has no share. Metadata that
/// says the same stays as it is, whatever its version, so that a repeated `attach` changes nothing.
void write_ownership(Definition& definition, const Ownership& ownership);

} // namespace gpuvm
