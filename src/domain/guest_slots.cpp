#include "gpuvm/domain/guest_slots.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

// High slots first. Firmware numbers buses in slot order, and libvirt fills from the bottom, so a port up here leaves
// the guest's other buses, and the interface names that follow from them, as they were. The slots that are left out
// are those of the chipset, the primary video card and ICH9's USB and sound.
constexpr std::array<std::uint8_t, 24> root_slots{0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17,
                                                  0x18, 0x19, 0x1c, 0x0f, 0x0e, 0x0d, 0x0c, 0x0b,
                                                  0x0a, 0x09, 0x08, 0x07, 0x06, 0x05, 0x04, 0x03};

std::vector<XmlElement> pci_controllers(const Definition& definition) {
    std::vector<XmlElement> found = definition.devices().children("controller");
    std::erase_if(found, [](XmlElement controller) { return controller.attribute("type") != "pci"; });
    return found;
}

bool is_express(const Definition& definition) {
    const XmlElement type = definition.root().child("os").child("type");
    const std::string architecture = type.attribute("arch").value_or("x86_64");
    const std::string machine = type.attribute("machine").value_or("");
    const bool is_x86 = architecture == "x86_64" || architecture == "i686";
    if (is_x86 &&
        (machine.empty() || machine.starts_with("pc") || contains(machine, "q35") || contains(machine, "i440fx"))) {
        const auto controllers = pci_controllers(definition);
        return contains(machine, "q35") || std::any_of(controllers.begin(), controllers.end(), [](XmlElement one) {
                   return one.attribute("model") == "pcie-root";
               });
    }
    if (architecture == "aarch64" && (machine.empty() || machine.starts_with("virt"))) {
        return true;
    }
    throw Error(codes::machine_unsupported,
                fmt::format("gpuvm cannot place a GPU on machine '{}' ({})", machine, architecture),
                "it knows q35 and i440fx on x86, and virt on AArch64", "use one of those machine types");
}

/// Root-bus slots of devices in <qemu:commandline>, which libvirt does not know about.
std::set<std::uint8_t> command_line_slots(const Definition& definition) {
    constexpr std::string_view qemu = "http://libvirt.org/schemas/domain/qemu/1.0";
    std::set<std::uint8_t> slots;
    for (const XmlElement argument : definition.root().child("commandline", qemu).children("arg", qemu)) {
        // Either addr=0x10.0 or, in JSON, "addr":"0x10".
        std::string value = argument.attribute("value").value_or("");
        std::erase_if(value, [](char letter) { return contains("\"' {}", std::string_view(&letter, 1)); });
        for (const std::string_view option : split(value, ',')) {
            if (option.starts_with("addr=") || option.starts_with("addr:")) {
                slots.insert(parse_number<std::uint8_t>(split(option.substr(5), '.').front(), 16).value_or(0));
            }
        }
    }
    return slots;
}

PciAddress free_root_slot(const Definition& definition) {
    std::set<std::uint8_t> used = command_line_slots(definition);
    for (const PciAddress address : taken_addresses(definition)) {
        if (address.bus == 0) {
            used.insert(address.slot);
        }
    }
    const auto* slot =
        std::find_if(root_slots.begin(), root_slots.end(), [&](auto one) { return !used.contains(one); });
    if (slot == root_slots.end()) {
        throw Error(codes::no_free_slot, "the guest's root bus has no free slot", "each card needs a slot of its own",
                    "remove devices from the root bus, or group its root ports as functions of fewer slots");
    }
    return {.slot = *slot};
}

/// libvirt makes up any controller that an address refers to, so addresses count too.
std::uint32_t highest_index(const Definition& definition) {
    std::uint32_t highest = 0;
    for (const XmlElement controller : pci_controllers(definition)) {
        highest = std::max(highest, definition.number(controller, "index", 10).value_or(0));
    }
    for (const PciAddress address : taken_addresses(definition)) {
        highest = std::max<std::uint32_t>(highest, address.bus);
    }
    return highest;
}

/// QEMU wants a different chassis on each port. libvirt uses the index where none is given.
std::uint32_t free_chassis(const Definition& definition, std::uint32_t preferred) {
    std::set<std::uint32_t> used;
    for (const XmlElement controller : pci_controllers(definition)) {
        const auto index = definition.number(controller, "index", 10);
        used.insert(definition.number(controller.child("target"), "chassis").value_or(index.value_or(0)));
    }
    // Down from the top, away from the indexes of controllers that are added later.
    std::uint32_t chassis = preferred;
    for (std::uint32_t next = 255; used.contains(chassis) && next > 0; --next) {
        chassis = next;
    }
    return chassis;
}

/// The recorded port, unless somebody has since removed or moved it.
XmlElement own_port(const Definition& definition, std::uint32_t index, std::uint32_t slot) {
    for (const XmlElement controller : pci_controllers(definition)) {
        if (controller.attribute("model") == "pcie-root-port" && definition.number(controller, "index", 10) == index &&
            definition.guest_address(controller) == PciAddress::make(0, 0, slot, 0)) {
            return controller;
        }
    }
    return {};
}

bool is_idle(const Definition& definition, std::uint32_t index) {
    const std::set<PciAddress> taken = taken_addresses(definition);
    return std::none_of(taken.begin(), taken.end(), [&](PciAddress address) { return address.bus == index; });
}

PciAddress add_port(Definition& definition, Ownership& ownership) {
    // A slot of its own: libvirt would mark the user's port as multifunction if the two shared one.
    const PciAddress place = free_root_slot(definition);
    const std::uint32_t index = highest_index(definition) + 1;
    const auto behind = PciAddress::make(0, index, 0, 0);
    if (!behind) {
        throw Error(codes::no_free_slot, "the guest has no free PCI bus number", "", "remove unused PCI controllers");
    }
    const std::string chassis = std::to_string(free_chassis(definition, index));
    const auto controllers = definition.devices().children("controller");
    XmlElement port = definition.devices().add(
        "controller", {{"type", "pci"}, {"index", std::to_string(index)}, {"model", "pcie-root-port"}},
        controllers.empty() ? XmlElement() : controllers.back());
    port.add("target", {{"chassis", chassis}});
    set_address(port.add("address", {{"type", "pci"}}), place);
    ownership.ports[index] = place.slot;
    return *behind;
}

} // namespace

std::set<PciAddress> taken_addresses(const Definition& definition) {
    std::set<PciAddress> taken;
    for (const XmlElement device : definition.devices().children()) {
        if (const auto address = definition.guest_address(device)) {
            taken.insert(*address);
        }
    }
    return taken;
}

void set_address(XmlElement element, PciAddress address) {
    element.set("domain", fmt::format("0x{:04x}", address.domain));
    element.set("bus", fmt::format("0x{:02x}", address.bus));
    element.set("slot", fmt::format("0x{:02x}", address.slot));
    element.set("function", fmt::format("0x{:x}", address.function));
}

PciAddress make_slot(Definition& definition, Ownership& ownership) {
    if (!is_express(definition)) {
        return free_root_slot(definition);
    }
    // The user's own spare ports are left for hot-plug.
    for (const auto& [index, slot] : ownership.ports) {
        const auto behind = PciAddress::make(0, index, 0, 0);
        if (behind && own_port(definition, index, slot) && is_idle(definition, index)) {
            return *behind;
        }
    }
    return add_port(definition, ownership);
}

void remove_idle_ports(Definition& definition, Ownership& ownership) {
    std::erase_if(ownership.ports, [&](const auto& port) { return !own_port(definition, port.first, port.second); });
    // Only from the top, since libvirt fills a gap in the indexes with a new port.
    while (!ownership.ports.empty()) {
        const auto [index, slot] = *ownership.ports.rbegin();
        const std::set<PciAddress> taken = taken_addresses(definition);
        const auto in_slot = std::count_if(
            taken.begin(), taken.end(), [wanted = slot](PciAddress one) { return one.bus == 0 && one.slot == wanted; });
        if (index != highest_index(definition) || !is_idle(definition, index) || in_slot > 1) {
            return;
        }
        own_port(definition, index, slot).remove();
        ownership.ports.erase(index);
    }
}

} // namespace gpuvm
