#pragma once

#include "gpuvm/domain/definition.hpp"

/// Changes to a definition outside its devices, made so that each can be taken back alone.
namespace gpuvm {

/// An empty value means that the attribute is absent. The name "#text" stands for the element's text.
using AttributeValues = std::vector<std::pair<std::string, std::optional<std::string>>>;

struct Setting {
    /// From <domain> down, such as "cputune/vcpupin[vcpu=3]". Names in QEMU's namespace start with "qemu:".
    std::string path;
    AttributeValues values;

    bool operator==(const Setting&) const = default;
};

/// An option and its value in <qemu:commandline>.
struct Argument {
    std::string option;
    std::string value;
    /// The user's value, where theirs is changed instead of one being added.
    std::optional<std::string> replaces = {};

    bool operator==(const Argument&) const = default;
};

struct DomainSettings {
    std::vector<Setting> settings = {};
    std::vector<Argument> arguments = {};

    bool operator==(const DomainSettings&) const = default;
};

struct AppliedSetting {
    Setting setting;
    /// The same attributes as they were. Empty if gpuvm made the element.
    std::optional<AttributeValues> replaced = {};

    bool operator==(const AppliedSetting&) const = default;
};

struct AppliedDomainSettings {
    std::vector<AppliedSetting> settings = {};
    std::vector<Argument> arguments = {};

    bool operator==(const AppliedDomainSettings&) const = default;
};

/// Takes back what is applied and no longer wanted, and applies the rest. An element that somebody has changed since is
/// theirs, and is not taken back.
void update_settings(Definition& definition, AppliedDomainSettings& applied, const DomainSettings& requested);

[[nodiscard]] bool is_in_effect(const Definition& definition, const DomainSettings& tuning);
/// The first of these that is not in the definition, if any.
[[nodiscard]] std::optional<std::string> find_missing_setting(const Definition& definition,
                                                              const AppliedDomainSettings& applied);

/// The element at a Setting's path, or none.
[[nodiscard]] XmlElement element_at(const Definition& definition, std::string_view path);
/// The path of a QEMU property of the device with this alias.
[[nodiscard]] std::string property_path(const std::string& alias, std::string_view property);
[[nodiscard]] Setting property_setting(const std::string& alias, std::string_view property, std::uint64_t value);
/// The value of each use of an option in <qemu:commandline>, in order.
[[nodiscard]] std::vector<std::string> qemu_option_values(const Definition& definition, std::string_view option);

} // namespace gpuvm
