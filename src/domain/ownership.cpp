#include "gpuvm/domain/ownership.hpp"

#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/text.hpp"

namespace gpuvm {
namespace {

constexpr const char* name_space = "urn:gpuvm:domain";
// Version 2 added guards. A record without one is written as version 1, which more releases can read.
constexpr int format_version = 2;

XmlElement record_of(const Definition& definition) {
    const auto records = definition.root().child("metadata").children("ownership", name_space);
    if (records.size() > 1) {
        definition.reject(records.back(), "gpuvm's record is there twice");
    }
    return records.empty() ? XmlElement() : records.front();
}

OwnedDevice read_device(const Definition& definition, XmlElement element) {
    const auto address = PciAddress::parse(element.attribute("address").value_or(""));
    const auto id = PciId::parse(element.attribute("id").value_or(""));
    const auto pci_class = PciClass::parse(element.attribute("class").value_or(""));
    const auto role = element.attribute("role");
    if (!address || !id || !pci_class || (role != "card" && role != "companion")) {
        definition.reject(element, "gpuvm's record of a device needs an address, an id, a class and a role");
    }
    OwnedDevice device{{*address, *id, *pci_class}, role == "card" ? Role::card : Role::companion};
    if (element.attribute("bind") == "on-start") {
        const std::string forced = element.attribute("force").value_or("");
        const auto names = words(forced);
        device.guard = Guard{{names.begin(), names.end()}};
    }
    return device;
}

XmlElement metadata_of(Definition& definition) {
    XmlElement root = definition.root();
    const XmlElement metadata = root.child("metadata");
    return metadata ? metadata : root.add("metadata", {}, root.child(root.child("uuid") ? "uuid" : "name"));
}

enum class Whose { own, any };

Ownership read_record(const Definition& definition, Whose whose) {
    const XmlElement record = record_of(definition);
    if (!record) {
        return {};
    }
    const auto required = [&](XmlElement element, const char* key, std::uint32_t most = 0xff) {
        const auto value = definition.number(element, key, 10);
        if (!value || *value > most) {
            definition.reject(element, std::string("gpuvm's record has no valid ") + key);
        }
        return *value;
    };
    require_known_version("gpuvm's record in the domain", static_cast<int>(required(record, "version", 0xffff)),
                          format_version);
    if (whose == Whose::own && record.attribute("uuid") != definition.uuid()) {
        return {};
    }
    Ownership ownership;
    for (const XmlElement element : record.children("device", name_space)) {
        const OwnedDevice device = read_device(definition, element);
        ownership.devices[device.identity.address] = device;
    }
    for (const XmlElement element : record.children("port", name_space)) {
        ownership.ports[required(element, "index")] = required(element, "slot");
    }
    return ownership;
}

void write_device(XmlElement record, const OwnedDevice& device) {
    XmlElement element = record.add("device", {{"address", device.identity.address.str()},
                                               {"id", device.identity.id.str()},
                                               {"class", device.identity.pci_class.str()},
                                               {"role", device.role == Role::card ? "card" : "companion"}});
    if (device.guard) {
        record.set("version", std::to_string(format_version));
        element.set("bind", "on-start");
        if (!device.guard->forced.empty()) {
            element.set("force", join(device.guard->forced, " "));
        }
    }
}

} // namespace

Ownership read_ownership(const Definition& definition) {
    return read_record(definition, Whose::own);
}

Ownership read_any_ownership(const Definition& definition) {
    return read_record(definition, Whose::any);
}

void write_ownership(Definition& definition, const Ownership& ownership) {
    const Ownership wanted = ownership.devices.empty() ? Ownership{} : ownership;
    if (wanted == read_ownership(definition)) {
        return;
    }
    if (XmlElement old = record_of(definition)) {
        old.remove();
    }
    XmlElement metadata = metadata_of(definition);
    if (wanted.devices.empty()) {
        if (metadata.is_blank()) {
            metadata.remove();
        }
        return;
    }
    XmlElement record = metadata.add("ownership", {{"version", "1"}});
    record.declare_name_space("gpuvm", name_space);
    if (const auto uuid = definition.uuid()) {
        record.set("uuid", *uuid);
    }
    for (const auto& [address, device] : wanted.devices) {
        write_device(record, device);
    }
    for (const auto& [index, slot] : wanted.ports) {
        record.add("port", {{"index", std::to_string(index)}, {"slot", std::to_string(slot)}});
    }
}

} // namespace gpuvm
