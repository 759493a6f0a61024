#include "domain/edit/guest_slots.hpp"

#include "domain/edit/owned_controllers.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

constexpr const char* port_alias_prefix = "ua-gpuvm-port-";

/// Host functions that share a guest slot.
using SlotGroup = std::vector<PciAddress>;

class SlotAssigner {
public:
    SlotAssigner(Definition& definition, Ownership& ownership, const Edit& edit)
        : definition_(definition), ownership_(ownership), edit_(edit), controllers_(definition, ownership.ports) {}

    void run() {
        if (edit_.spare_ports == 0) {
            controllers_.reserve(0);
        }
        const std::vector<SlotGroup> groups = find_groups();
        if ((edit_.placements || groups.empty()) && !is_layout_as_requested(groups)) {
            clear_movable_addresses(groups);
            controllers_.keep_only_root_ports();
        }
        for (const SlotGroup& group : groups) {
            place_group(group);
        }
        if (edit_.spare_ports > 0) {
            controllers_.reserve(edit_.spare_ports.value_or(0));
        }
        controllers_.remove_idle();
        update_hot_plug_aliases();
    }

private:
    /// Groups gpuvm's devices by the guest slot that they share, with cards first. Hidden functions need no slot.
    [[nodiscard]] std::vector<SlotGroup> find_groups() const {
        std::vector<SlotGroup> groups;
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

    [[nodiscard]] XmlElement hostdev_element(PciAddress source) const {
        return definition_.hostdev(source).value().element;
    }

    [[nodiscard]] std::optional<PciAddress> guest_address(PciAddress source) const {
        return definition_.guest_address(hostdev_element(source));
    }

    [[nodiscard]] Placement requested_placement(const SlotGroup& group) const {
        return edit_.placements && edit_.placements->contains(group.front()) ? edit_.placements->at(group.front())
                                                                             : Placement{};
    }

    /// Returns whether every group is where the edit asks, and none of gpuvm's expanders and switches is unused.
    [[nodiscard]] bool is_layout_as_requested(const std::vector<SlotGroup>& groups) const {
        const Buses buses = read_buses(definition_);
        std::set<std::uint32_t> used;
        std::map<PciAddress, std::uint32_t> switches;
        std::map<std::uint32_t, PciAddress> switch_groups;
        for (const SlotGroup& group : groups) {
            const Placement placement = requested_placement(group);
            Placement found;
            for (const std::uint32_t index : buses_above(buses, guest_address(group.front()).value_or(PciAddress{}))) {
                used.insert(index);
                if (buses.contains(index) && (placement.node || controllers_.is_owned(index, BusKind::expander))) {
                    found.node = buses.at(index).node();
                }
                if (controllers_.is_owned(index, BusKind::switch_upstream)) {
                    const PciAddress switch_group = placement.switch_group.value_or(PciAddress{});
                    if (switches.emplace(switch_group, index).first->second != index) {
                        return false;
                    }
                    found.switch_group = switch_groups.emplace(index, switch_group).first->second;
                }
            }
            if (found != placement) {
                return false;
            }
        }
        return std::all_of(ownership_.ports.begin(), ownership_.ports.end(), [&](const auto& entry) {
            return entry.second.is_root_port_on_root_bus() || used.contains(entry.first);
        });
    }

    /// Removes the guest address of every group that has a placement or is behind an unreserved port of gpuvm's. Any
    /// port that stayed in use would keep the controllers with lower indexes from being removed.
    void clear_movable_addresses(const std::vector<SlotGroup>& groups) {
        for (const SlotGroup& group : groups) {
            const auto port = ownership_.ports.find(guest_address(group.front()).value_or(PciAddress{}).bus);
            if (requested_placement(group) == Placement{} &&
                (port == ownership_.ports.end() || port->second.reserved)) {
                continue;
            }
            for (const PciAddress source : group) {
                if (XmlElement address = hostdev_element(source).child("address")) {
                    address.remove();
                }
            }
        }
    }

    /// Returns the guest slot of the group's first function, if the user placed it and the slot has room for the other
    /// functions.
    [[nodiscard]] std::optional<PciAddress> slot_to_join(const SlotGroup& group, const SlotGroup& unplaced) const {
        const auto slot = guest_address(group.front());
        if (!slot || slot->function != 0) {
            return std::nullopt;
        }
        const std::set<PciAddress> taken = used_guest_addresses(definition_);
        const auto collides = [&](PciAddress source) { return taken.contains(slot->with_function(source.function)); };
        return std::none_of(unplaced.begin(), unplaced.end(), collides) ? slot : std::nullopt;
    }

    /// Returns the slot in which the running guest is about to get the device, if that slot is also free in the stored
    /// definition.
    [[nodiscard]] std::optional<PciAddress> live_slot(PciAddress source) const {
        const auto slot = edit_.live_slots.find(source);
        if (slot == edit_.live_slots.end()) {
            return std::nullopt;
        }
        const Buses buses = read_buses(definition_);
        const std::set<PciAddress> taken = used_guest_addresses(definition_);
        const std::uint32_t bus = slot->second.bus;
        const bool is_free = bus == 0 ? !taken.contains(slot->second)
                                      : buses.contains(bus) && buses.at(bus).is_port() && is_idle(taken, bus);
        return is_free ? std::optional(slot->second) : std::nullopt;
    }

    PciAddress make_slot(const SlotGroup& group) {
        const Placement placement = requested_placement(group);
        if (const auto slot = placement == Placement{} ? live_slot(group.front()) : std::nullopt) {
            return *slot;
        }
        const std::uint32_t bus = placement.node ? controllers_.ensure_expander(*placement.node) : 0;
        if (read_chipset(definition_) == Chipset::i440fx) {
            return controllers_.free_slot(bus);
        }
        if (placement.switch_group && !upstream_ports_.contains(*placement.switch_group)) {
            upstream_ports_[*placement.switch_group] =
                controllers_.add(BusKind::switch_upstream, controllers_.ensure_idle_port(bus));
        }
        return controllers_.free_slot(
            placement.switch_group
                ? controllers_.add(BusKind::switch_downstream, upstream_ports_.at(*placement.switch_group))
                : controllers_.ensure_idle_port(bus));
    }

    void place_group(const SlotGroup& group) {
        SlotGroup unplaced = group;
        std::erase_if(unplaced, [&](PciAddress source) { return guest_address(source).has_value(); });
        if (unplaced.empty()) {
            return;
        }
        const auto joined = slot_to_join(group, unplaced);
        const PciAddress slot = joined ? *joined : make_slot(group);
        // A guest ignores a slot that has no function 0.
        const PciAddress function_zero = joined ? group.front() : unplaced.front();
        for (const PciAddress source : unplaced) {
            place(hostdev_element(source), slot.with_function(source == function_zero ? 0 : source.function));
        }
        if (function_zero != unplaced.back()) {
            hostdev_element(function_zero).child("address").set("multifunction", "on");
        }
    }

    /// Gives an alias to each port for hot-plug, and removes it from other ports. A port's memory windows are set
    /// through its alias.
    void update_hot_plug_aliases() {
        std::set<std::uint32_t> hot_plug_ports;
        for (const Hostdev& hostdev : definition_.hostdevs()) {
            const auto owned = ownership_.devices.find(hostdev.source);
            if (owned != ownership_.devices.end() && owned->second.hot_plug) {
                hot_plug_ports.insert(definition_.guest_address(hostdev.element).value_or(PciAddress{}).bus);
            }
        }
        const Buses buses = read_buses(definition_);
        for (const auto& [index, port] : ownership_.ports) {
            const Bus& bus = buses.at(index);
            if (bus.kind == BusKind::root_port && (port.reserved || hot_plug_ports.contains(index))) {
                ensure_alias(bus.element, port_alias_prefix + std::to_string(index));
            } else if (user_alias(bus.element).value_or("").starts_with(port_alias_prefix)) {
                bus.element.child("alias").remove();
            }
        }
    }

    Definition& definition_;
    Ownership& ownership_;
    const Edit& edit_;
    OwnedControllers controllers_;
    /// The controller index of the upstream port that this edit has added for each switch group.
    std::map<PciAddress, std::uint32_t> upstream_ports_;
};

} // namespace

void assign_guest_slots(Definition& definition, Ownership& ownership, const Edit& edit) {
    SlotAssigner(definition, ownership, edit).run();
}

} // namespace gpuvm
