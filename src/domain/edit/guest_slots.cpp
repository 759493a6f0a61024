#include "domain/edit/guest_slots.hpp"

#include "domain/edit/owned_controllers.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

constexpr const char* port_alias_prefix = "ua-gpuvm-port-";

/// Host functions that share a guest slot.
using Group = std::vector<PciAddress>;

class Arrangement {
public:
    Arrangement(Definition& definition, Ownership& ownership, const Edit& edit)
        : definition_(definition), ownership_(ownership), edit_(edit), own_(definition, ownership.ports) {}

    void run() {
        if (edit_.spare_ports == 0) {
            own_.reserve(0);
        }
        const std::vector<Group> groups = find_groups();
        if ((edit_.sites || groups.empty()) && !all_at_their_sites(groups)) {
            unplace_movable(groups);
            own_.flatten();
        }
        for (const Group& group : groups) {
            place_group(group);
        }
        if (edit_.spare_ports > 0) {
            own_.reserve(edit_.spare_ports.value_or(0));
        }
        own_.remove_idle();
        name_hot_plug_ports();
    }

private:
    /// Cards first. Hidden functions have no place in the guest.
    [[nodiscard]] std::vector<Group> find_groups() const {
        std::vector<Group> groups;
        for (const Role role : {Role::card, Role::companion, Role::fabric}) {
            const std::size_t first = groups.size();
            for (const auto& [address, device] : ownership_.devices) {
                const auto hostdev = device.role == role ? definition_.hostdev(address) : std::nullopt;
                if (!hostdev || hostdev->hidden) {
                    continue;
                }
                if (groups.size() == first || device.hot_plug || !groups.back().front().same_slot(address)) {
                    groups.emplace_back();
                }
                groups.back().push_back(address);
            }
        }
        return groups;
    }

    [[nodiscard]] XmlElement element_of(PciAddress source) const { return definition_.hostdev(source).value().element; }

    [[nodiscard]] std::optional<PciAddress> address_of(PciAddress source) const {
        return definition_.guest_address(element_of(source));
    }

    [[nodiscard]] Site site_of(const Group& group) const {
        return edit_.sites && edit_.sites->contains(group.front()) ? edit_.sites->at(group.front()) : Site{};
    }

    /// And none of gpuvm's expanders and switches is left over.
    [[nodiscard]] bool all_at_their_sites(const std::vector<Group>& groups) const {
        const Buses buses = read_buses(definition_);
        std::set<std::uint32_t> used;
        std::map<PciAddress, std::uint32_t> switches;
        std::map<std::uint32_t, PciAddress> hubs;
        for (const Group& group : groups) {
            const Site site = site_of(group);
            Site found;
            for (const std::uint32_t index : buses_above(buses, address_of(group.front()).value_or(PciAddress{}))) {
                used.insert(index);
                if (buses.contains(index) && (site.node || own_.is_own(index, BusKind::expander))) {
                    found.node = buses.at(index).node();
                }
                if (own_.is_own(index, BusKind::switch_upstream)) {
                    const PciAddress hub = site.hub.value_or(PciAddress{});
                    if (switches.emplace(hub, index).first->second != index) {
                        return false;
                    }
                    found.hub = hubs.emplace(index, hub).first->second;
                }
            }
            if (found != site) {
                return false;
            }
        }
        return std::all_of(ownership_.ports.begin(), ownership_.ports.end(),
                           [&](const auto& entry) { return entry.second.is_plain() || used.contains(entry.first); });
    }

    /// All that are behind gpuvm's ports, so that none of those keeps a controller below it from being removed.
    void unplace_movable(const std::vector<Group>& groups) {
        for (const Group& group : groups) {
            const auto port = ownership_.ports.find(address_of(group.front()).value_or(PciAddress{}).bus);
            if (site_of(group) == Site{} && (port == ownership_.ports.end() || port->second.reserved)) {
                continue;
            }
            for (const PciAddress source : group) {
                if (XmlElement address = element_of(source).child("address")) {
                    address.remove();
                }
            }
        }
    }

    /// The slot of the card's first function, if that was placed by hand and the slot has room for the others.
    [[nodiscard]] std::optional<PciAddress> slot_to_join(const Group& group, const Group& unplaced) const {
        const auto slot = address_of(group.front());
        if (!slot || slot->function != 0) {
            return std::nullopt;
        }
        const std::set<PciAddress> taken = taken_addresses(definition_);
        const auto collides = [&](PciAddress source) { return taken.contains(slot->with_function(source.function)); };
        return std::none_of(unplaced.begin(), unplaced.end(), collides) ? slot : std::nullopt;
    }

    /// Where the running guest is about to get the device, if that is free in the definition too.
    [[nodiscard]] std::optional<PciAddress> live_slot(PciAddress source) const {
        const auto slot = edit_.live_slots.find(source);
        if (slot == edit_.live_slots.end()) {
            return std::nullopt;
        }
        const Buses buses = read_buses(definition_);
        const std::set<PciAddress> taken = taken_addresses(definition_);
        const std::uint32_t bus = slot->second.bus;
        const bool is_free = bus == 0 ? !taken.contains(slot->second)
                                      : buses.contains(bus) && buses.at(bus).is_port() && is_idle(taken, bus);
        return is_free ? std::optional(slot->second) : std::nullopt;
    }

    PciAddress make_slot(const Group& group) {
        const Site site = site_of(group);
        if (const auto slot = site == Site{} ? live_slot(group.front()) : std::nullopt) {
            return *slot;
        }
        const std::uint32_t bus = site.node ? own_.expander_for(*site.node) : 0;
        if (chipset_of(definition_) == Chipset::i440fx) {
            return own_.free_slot(bus);
        }
        if (site.hub && !switches_.contains(*site.hub)) {
            switches_[*site.hub] = own_.add(BusKind::switch_upstream, own_.port_on(bus));
        }
        return own_.free_slot(site.hub ? own_.add(BusKind::switch_downstream, switches_.at(*site.hub))
                                       : own_.port_on(bus));
    }

    void place_group(const Group& group) {
        Group unplaced = group;
        std::erase_if(unplaced, [&](PciAddress source) { return address_of(source).has_value(); });
        if (unplaced.empty()) {
            return;
        }
        const auto joined = slot_to_join(group, unplaced);
        const PciAddress slot = joined ? *joined : make_slot(group);
        // A guest scans no further in a slot without function 0.
        const PciAddress leader = joined ? group.front() : unplaced.front();
        for (const PciAddress source : unplaced) {
            place(element_of(source), slot.with_function(source == leader ? 0 : source.function));
        }
        if (leader != unplaced.back()) {
            element_of(leader).child("address").set("multifunction", "on");
        }
    }

    /// A port's window is set by its alias.
    void name_hot_plug_ports() {
        std::set<std::uint32_t> named;
        for (const Hostdev& hostdev : definition_.hostdevs()) {
            const auto owned = ownership_.devices.find(hostdev.source);
            if (owned != ownership_.devices.end() && owned->second.hot_plug) {
                named.insert(definition_.guest_address(hostdev.element).value_or(PciAddress{}).bus);
            }
        }
        const Buses buses = read_buses(definition_);
        for (const auto& [index, port] : ownership_.ports) {
            const Bus& bus = buses.at(index);
            if (bus.kind == BusKind::root_port && (port.reserved || named.contains(index))) {
                give_alias(bus.element, port_alias_prefix + std::to_string(index));
            } else if (alias_of(bus.element).value_or("").starts_with(port_alias_prefix)) {
                bus.element.child("alias").remove();
            }
        }
    }

    Definition& definition_;
    Ownership& ownership_;
    const Edit& edit_;
    OwnBuses own_;
    /// The upstream port that this edit has added for each hub.
    std::map<PciAddress, std::uint32_t> switches_;
};

} // namespace

void arrange(Definition& definition, Ownership& ownership, const Edit& edit) {
    Arrangement(definition, ownership, edit).run();
}

} // namespace gpuvm
