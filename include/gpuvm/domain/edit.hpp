#pragma once

#include "gpuvm/domain/ownership.hpp"

#include <set>

namespace gpuvm {

/// Host functions of one slot, in ascending order.
struct Assignment {
    std::vector<PciIdentity> functions;
    Role role = Role::card;

    bool operator==(const Assignment&) const = default;
};

/// Where in the guest a device belongs. A blank one is anywhere.
struct Placement {
    /// A guest NUMA node.
    std::optional<std::uint32_t> node = {};
    /// Devices with the same hub share a PCIe switch in the guest.
    std::optional<PciAddress> switch_group = {};

    bool operator==(const Placement&) const = default;
};

/// By host address.
using Placements = std::map<PciAddress, Placement>;

/// What a GPU shows as its option ROM. A blank one changes nothing.
struct Rom {
    std::optional<std::string> file = {};
    bool hidden = false;

    bool operator==(const Rom&) const = default;
};

/// A change to a definition. It is a value, so it can be applied again to a definition that has changed meanwhile.
struct Edit {
    std::vector<Assignment> add = {};
    std::set<PciAddress> remove = {};
    /// With one, what is added is managed by libvirt.
    std::optional<Guard> guard = {};

    /// Each device that is added gets a guest slot to itself, and a card shows only its first function.
    bool hot_plug = false;
    /// The guest addresses to prefer, by host address.
    std::map<PciAddress, PciAddress> live_slots = {};
    Rom rom = {};
    /// In addition to those on record.
    LayoutOptions layout_options = {};

    // Where one of these is empty, that part stays as it is.
    std::optional<std::uint32_t> spare_ports = {};
    std::optional<Placements> placements = {};
    std::optional<DomainSettings> tuning = {};

    bool operator==(const Edit&) const = default;
};

/// Hostdevs are appended, and those already there are adopted where they stand. A second application changes nothing.
/// True if the definition changed.
bool apply_edit(Definition& definition, const Edit& edit);

/// What `edit` asks for and `definition` lacks, if anything. libvirt drops what it dislikes without a word.
[[nodiscard]] std::optional<std::string> find_omission(const Definition& definition, const Edit& edit);

/// Only which devices come and go.
[[nodiscard]] Edit devices_of(const Edit& edit);

} // namespace gpuvm
