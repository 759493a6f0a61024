#include "gpuvm/domain/edit/ownership.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/sharing/share_record.hpp"

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

constexpr const char* record_name_space = "urn:gpuvm:domain";
constexpr int format_version = 5;

constexpr std::array<std::string_view, 3> role_names{"card", "companion", "fabric"};
constexpr std::array<std::string_view, 4> kind_names{"root-port", "expander", "upstream", "downstream"};
constexpr std::array<std::pair<const char*, bool LayoutOptions::*>, 3> layout_option_names{
    {{"numa", &LayoutOptions::numa}, {"p2p", &LayoutOptions::p2p}, {"hide-kvm", &LayoutOptions::hide_kvm}}};

XmlElement find_record(const Definition& definition) {
    const auto records = definition.root().child("metadata").children("ownership", record_name_space);
    if (records.size() > 1) {
        definition.reject(records.back(), "the definition has gpuvm's metadata twice");
    }
    return records.empty() ? XmlElement() : records.front();
}

/// Parses gpuvm's <ownership> element. Each version only added to the one before, so one reader serves them all.
class RecordReader {
public:
    explicit RecordReader(const Definition& definition) : definition_(definition) {}

    [[nodiscard]] std::uint32_t number(XmlElement element, const char* key, std::uint32_t maximum) const {
        const auto value = definition_.number(element, key, 10);
        return required(element, key, value <= maximum ? value : std::nullopt);
    }

    [[nodiscard]] Ownership read(XmlElement record) const {
        Ownership ownership;
        for (const auto& [name, option] : layout_option_names) {
            ownership.layout_options.*option = record.attribute(name) == "yes";
        }
        for (const XmlElement element : record.children("device", record_name_space)) {
            const OwnedDevice owned = device(element);
            ownership.devices[owned.identity.address] = owned;
            if (ownership.devices.size() > limits::guest_functions) {
                definition_.reject(element, "gpuvm's metadata has more devices than the limit of " +
                                                std::to_string(limits::guest_functions));
            }
        }
        for (const XmlElement element : record.children("port", record_name_space)) {
            ownership.ports[number(element, "index", 0xff)] = port(element);
        }
        ownership.domain_settings = settings(record);
        if (const XmlElement element = record.child("share", record_name_space)) {
            ownership.share = share(element);
            ownership.share_settings = settings(element);
        }
        return ownership;
    }

private:
    template <typename T>
    [[nodiscard]] T required(XmlElement element, const char* key, const std::optional<T>& value) const {
        if (!value) {
            definition_.reject(element, std::string("gpuvm's metadata has no valid ") + key);
        }
        return *value;
    }

    [[nodiscard]] std::string text(XmlElement element, const char* key) const {
        return required(element, key, element.attribute(key));
    }

    template <typename Enum, typename Names>
    [[nodiscard]] Enum enum_value(XmlElement element, const char* key, const Names& names) const {
        const auto found = std::find(names.begin(), names.end(), text(element, key));
        return required(element, key,
                        found != names.end() ? std::optional(static_cast<Enum>(found - names.begin())) : std::nullopt);
    }

    [[nodiscard]] DomainShare share(XmlElement element) const {
        DomainShare found{.gpus = {},
                          .memory_bytes = bytes(element, "memory"),
                          .file_bytes = bytes(element, "file"),
                          .mps = element.attribute("mps") == "yes",
                          .from = element.attribute("from").value_or("")};
        const std::string addresses = text(element, "gpus");
        for (const std::string_view address : words(addresses)) {
            found.gpus.push_back(required(element, "gpus", PciAddress::parse(address)));
        }
        if (!sharing::is_card_list(found.gpus)) {
            definition_.reject(element, "gpuvm's metadata has no valid gpus");
        }
        if (const auto percent = element.attribute("compute")) {
            found.compute_percent = required(element, "compute", sharing::parse_compute_percent(*percent));
        }
        return found;
    }

    [[nodiscard]] OwnedDevice device(XmlElement element) const {
        OwnedDevice owned{{required(element, "address", PciAddress::parse(text(element, "address"))),
                           required(element, "id", PciId::parse(text(element, "id"))),
                           required(element, "class", PciClass::parse(text(element, "class")))},
                          enum_value<Role>(element, "role", role_names),
                          {},
                          element.attribute("hot-plug") == "yes"};
        if (const auto path = element.attribute("path")) {
            owned.identity.path = required(element, "path", PciPath::parse(*path));
        }
        if (element.attribute("bind") == "on-start") {
            const std::string forced = element.attribute("force").value_or("");
            const auto names = words(forced);
            owned.guard = Guard{{names.begin(), names.end()}};
        }
        return owned;
    }

    [[nodiscard]] OwnedPort port(XmlElement element) const {
        const auto part = [&](const char* key) { return definition_.number(element, key, 10).value_or(0); };
        return {required(element, "address",
                         PciAddress::make(0, part("bus"), number(element, "slot", 0xff), part("function"))),
                element.attribute("kind") ? enum_value<BusKind>(element, "kind", kind_names) : BusKind::root_port,
                element.attribute("reserved") == "yes"};
    }

    [[nodiscard]] std::uint64_t bytes(XmlElement element, const char* key) const {
        const auto value = parse_number<std::uint64_t>(text(element, key));
        return required(element, key, value > 0U ? value : std::nullopt);
    }

    [[nodiscard]] AppliedDomainSettings settings(XmlElement parent) const {
        AppliedDomainSettings applied;
        for (const XmlElement element : parent.children("setting", record_name_space)) {
            applied.settings.push_back(setting(element));
        }
        for (const XmlElement element : parent.children("argument", record_name_space)) {
            applied.arguments.push_back({text(element, "option"), text(element, "value"), element.attribute("was")});
        }
        return applied;
    }

    [[nodiscard]] AppliedSetting setting(XmlElement element) const {
        AppliedSetting applied{{text(element, "path"), {}}, AttributeValues()};
        for (const XmlElement value : element.children("value", record_name_space)) {
            const std::string key = text(value, "of");
            const bool is_name =
                !key.empty() && key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos;
            applied.setting.values.emplace_back(
                required(value, "of", is_name || key == "#text" ? std::optional(key) : std::nullopt),
                value.attribute("is"));
            applied.replaced->emplace_back(key, value.attribute("was"));
        }
        if (element.attribute("added") == "yes") {
            applied.replaced.reset();
        }
        return applied;
    }

    const Definition& definition_;
};

/// Whether metadata counts only if it names this domain's UUID, or whichever domain it names.
enum class RecordScope { this_domain, any_domain };

Ownership read_record(const Definition& definition, RecordScope scope) {
    const XmlElement record = find_record(definition);
    if (!record) {
        return {};
    }
    const RecordReader reader(definition);
    require_known_version("gpuvm's metadata in the domain", static_cast<int>(reader.number(record, "version", 0xffff)),
                          format_version);
    return scope == RecordScope::this_domain && record.attribute("uuid") != definition.uuid() ? Ownership{}
                                                                                              : reader.read(record);
}

XmlElement add_share_element(XmlElement record, const DomainShare& share) {
    XmlElement element = record.add("share", {{"gpus", join(share.gpus, " ")},
                                              {"memory", std::to_string(share.memory_bytes)},
                                              {"file", std::to_string(share.file_bytes)}});
    if (share.compute_percent) {
        element.set("compute", std::to_string(*share.compute_percent));
    }
    if (share.mps) {
        element.set("mps", "yes");
    }
    if (!share.from.empty()) {
        element.set("from", share.from);
    }
    return element;
}

/// Returns the oldest version that can hold the record. A reader of version 3 cannot revert a setting inside a device,
/// and a reader of version 4 would drop a share.
int version_needed_for(const Ownership& ownership) {
    if (ownership.share) {
        return format_version;
    }
    const auto is_in_device = [](const AppliedSetting& one) { return one.setting.path.starts_with("devices/"); };
    return std::ranges::any_of(ownership.domain_settings.settings, is_in_device) ? 4 : 3;
}

XmlElement ensure_metadata(Definition& definition) {
    XmlElement root = definition.root();
    const XmlElement metadata = root.child("metadata");
    return metadata ? metadata : root.add("metadata", {}, root.child(root.child("uuid") ? "uuid" : "name"));
}

/// Sets an attribute if `condition` is true.
void set_if(bool condition, XmlElement element, const char* key, std::string_view value = "yes") {
    if (condition) {
        element.set(key, std::string(value));
    }
}

void write_device(XmlElement record, const OwnedDevice& device) {
    const XmlElement element =
        record.add("device", {{"address", device.identity.address.str()},
                              {"id", device.identity.id.str()},
                              {"class", device.identity.pci_class.str()},
                              {"role", std::string(role_names.at(static_cast<std::size_t>(device.role)))}});
    set_if(device.identity.path.has_value(), element, "path", device.identity.path.value_or(PciPath()).str());
    const std::string forced = join(device.guard.value_or(Guard{}).forced, " ");
    set_if(device.guard.has_value(), element, "bind", "on-start");
    set_if(!forced.empty(), element, "force", forced);
    set_if(device.hot_plug, element, "hot-plug");
}

void write_port(XmlElement record, std::uint32_t index, const OwnedPort& port) {
    const XmlElement element =
        record.add("port", {{"index", std::to_string(index)}, {"slot", std::to_string(port.place.slot)}});
    set_if(port.place.bus != 0, element, "bus", std::to_string(port.place.bus));
    set_if(port.place.function != 0, element, "function", std::to_string(port.place.function));
    set_if(port.kind != BusKind::root_port, element, "kind", kind_names.at(static_cast<std::size_t>(port.kind)));
    set_if(port.reserved, element, "reserved");
}

void write_settings(XmlElement record, const AppliedDomainSettings& domain_settings) {
    for (const auto& [setting, replaced] : domain_settings.settings) {
        XmlElement element = record.add("setting", {{"path", setting.path}});
        set_if(!replaced, element, "added");
        for (std::size_t at = 0; at < setting.values.size(); ++at) {
            const auto& [key, is] = setting.values[at];
            const auto was = replaced ? replaced->at(at).second : std::nullopt;
            const XmlElement value = element.add("value", {{"of", key}});
            set_if(is.has_value(), value, "is", is.value_or(""));
            set_if(was.has_value(), value, "was", was.value_or(""));
        }
    }
    for (const Argument& argument : domain_settings.arguments) {
        set_if(argument.replaces.has_value(),
               record.add("argument", {{"option", argument.option}, {"value", argument.value}}), "was",
               argument.replaces.value_or(""));
    }
}

} // namespace

bool Ownership::is_idle() const {
    return devices.empty() &&
           std::none_of(ports.begin(), ports.end(), [](const auto& entry) { return entry.second.reserved; });
}

Ownership read_ownership(const Definition& definition) {
    return read_record(definition, RecordScope::this_domain);
}

Ownership read_any_ownership(const Definition& definition) {
    return read_record(definition, RecordScope::any_domain);
}

void write_ownership(Definition& definition, const Ownership& ownership) {
    const Ownership kept = ownership.is_idle()
                               ? Ownership{.share = ownership.share, .share_settings = ownership.share_settings}
                               : ownership;
    // The metadata of a clone's original reads as empty, but its share must go with the share's device.
    const bool has_stale_share = !kept.share && find_record(definition).child("share", record_name_space);
    if (kept == read_ownership(definition) && !has_stale_share) {
        return;
    }
    if (XmlElement old = find_record(definition)) {
        old.remove();
    }
    XmlElement metadata = ensure_metadata(definition);
    if (kept.is_idle() && !kept.share) {
        if (metadata.is_blank()) {
            metadata.remove();
        }
        return;
    }
    XmlElement record = metadata.add("ownership", {{"version", std::to_string(version_needed_for(kept))}});
    record.declare_name_space("gpuvm", record_name_space);
    set_if(definition.uuid().has_value(), record, "uuid", definition.uuid().value_or(""));
    for (const auto& [name, option] : layout_option_names) {
        set_if(kept.layout_options.*option, record, name);
    }
    for (const auto& [address, device] : kept.devices) {
        write_device(record, device);
    }
    for (const auto& [index, port] : kept.ports) {
        write_port(record, index, port);
    }
    write_settings(record, kept.domain_settings);
    if (kept.share) {
        write_settings(add_share_element(record, *kept.share), kept.share_settings);
    }
}

} // namespace gpuvm
