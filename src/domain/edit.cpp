#include "gpuvm/domain/edit.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/domain/guest_slots.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

XmlElement add_hostdev(Definition& definition, PciAddress source, const char* managed) {
    XmlElement hostdev =
        definition.devices().add("hostdev", {{"mode", "subsystem"}, {"type", "pci"}, {"managed", managed}});
    set_address(hostdev.add("source").add("address"), source);
    return hostdev;
}

void place(XmlElement hostdev, PciAddress address) {
    XmlElement element = hostdev.child("address") ? hostdev.child("address") : hostdev.add("address");
    element.set("type", "pci");
    set_address(element, address);
}

/// The slot of the card's first function, if that was placed by hand and the slot has room for the others.
std::optional<PciAddress> slot_to_join(const Definition& definition, PciAddress first,
                                       const std::vector<PciAddress>& unplaced) {
    const auto leader = definition.hostdev(first);
    const auto slot = leader ? definition.guest_address(leader->element) : std::nullopt;
    if (!slot || slot->function != 0) {
        return std::nullopt;
    }
    const std::set<PciAddress> taken = taken_addresses(definition);
    const auto collides = [&](PciAddress source) { return taken.contains(slot->with_function(source.function)); };
    return std::none_of(unplaced.begin(), unplaced.end(), collides) ? slot : std::nullopt;
}

void add_assignment(Definition& definition, Ownership& ownership, const Assignment& assignment,
                    const std::optional<Guard>& guard) {
    const char* managed = guard ? "yes" : "no";
    std::vector<PciAddress> unplaced;
    for (const PciIdentity& function : assignment.functions) {
        ownership.devices[function.address] = {function, assignment.role, guard};
        auto hostdev = definition.hostdev(function.address);
        if (hostdev && hostdev->element.name() != "hostdev") {
            throw Error(codes::wrong_device, function.address.str() + " is in the domain already",
                        "it is there as <" + std::string(hostdev->element.name()) + ">, which gpuvm does not adopt",
                        "leave it out of the command");
        }
        if (hostdev && hostdev->managed != guard.has_value()) {
            hostdev->element.set("managed", managed);
        }
        if (!hostdev || (!hostdev->hidden && !definition.guest_address(hostdev->element))) {
            unplaced.push_back(function.address);
        }
    }
    if (unplaced.empty()) {
        return;
    }
    const PciAddress first = assignment.functions.front().address;
    const auto joined = slot_to_join(definition, first, unplaced);
    const PciAddress slot = joined ? *joined : make_slot(definition, ownership);
    // A guest scans no further in a slot without function 0.
    const PciAddress leader = joined ? first : unplaced.front();
    for (const PciAddress source : unplaced) {
        const auto hostdev = definition.hostdev(source);
        place(hostdev ? hostdev->element : add_hostdev(definition, source, managed),
              slot.with_function(source == leader ? 0 : source.function));
    }
    if (const auto hostdev = definition.hostdev(leader); hostdev && leader != unplaced.back()) {
        hostdev->element.child("address").set("multifunction", "on");
    }
}

} // namespace

bool apply_edit(Definition& definition, const Edit& edit) {
    const std::string before = definition.str();
    Ownership ownership = read_ownership(definition);
    for (Hostdev& hostdev : definition.hostdevs()) {
        if (edit.remove.contains(hostdev.source)) {
            hostdev.element.remove();
        }
    }
    if (!edit.remove.empty()) {
        std::erase_if(ownership.devices, [&](const auto& entry) { return edit.remove.contains(entry.first); });
        remove_idle_ports(definition, ownership);
    }
    for (const Assignment& assignment : edit.add) {
        if (!definition.devices()) {
            definition.root().add("devices");
        }
        add_assignment(definition, ownership, assignment, edit.guard);
    }
    write_ownership(definition, ownership);
    return definition.str() != before;
}

std::optional<std::string> find_omission(const Definition& definition, const Edit& edit) {
    const Ownership ownership = read_ownership(definition);
    for (const Assignment& assignment : edit.add) {
        for (const PciIdentity& function : assignment.functions) {
            const auto hostdev = definition.hostdev(function.address);
            const auto owned = ownership.devices.find(function.address);
            if (!hostdev || hostdev->managed != edit.guard.has_value() || owned == ownership.devices.end() ||
                owned->second.guard != edit.guard) {
                return function.address.str() + " is not in it as gpuvm wrote it";
            }
        }
    }
    for (const PciAddress address : edit.remove) {
        if (definition.hostdev(address) || ownership.devices.contains(address)) {
            return address.str() + " is still in it";
        }
    }
    return std::nullopt;
}

} // namespace gpuvm
