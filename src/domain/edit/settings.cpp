#include "gpuvm/domain/edit/settings.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace gpuvm {
namespace {

constexpr const char* qemu_uri = "http://libvirt.org/schemas/domain/qemu/1.0";
constexpr std::string_view qemu_prefix = "qemu:";
constexpr std::string_view text_key = "#text";
constexpr std::string_view cell_path = "cpu/numa/cell";

/// One part of a setting's path, such as "vcpupin[vcpu=3]": an element name, and perhaps an attribute that selects it.
struct PathStep {
    explicit PathStep(std::string_view text) : is_qemu(text.starts_with(qemu_prefix)) {
        text.remove_prefix(is_qemu ? qemu_prefix.size() : 0);
        name = text.substr(0, text.find('['));
        if (const auto sides = split(text.substr(name.size()), '='); sides.size() == 2) {
            key = sides.front().substr(1);
            value = sides.back().substr(0, sides.back().find(']'));
        }
    }

    [[nodiscard]] XmlElement find_in(XmlElement parent) const {
        for (const XmlElement child : parent.children(name, is_qemu ? qemu_uri : "")) {
            if (key.empty() || child.attribute(key.c_str()) == value) {
                return child;
            }
        }
        return {};
    }

    [[nodiscard]] XmlElement add_to(XmlElement parent) const {
        XmlElement added = parent.add(name.c_str(), {}, is_qemu ? XmlElement() : parent.child("os"));
        if (is_qemu) {
            added.use_root_name_space("qemu", qemu_uri);
        }
        if (!key.empty()) {
            added.set(key.c_str(), value);
        }
        return added;
    }

    bool is_qemu;
    std::string name;
    std::string key;
    std::string value;
};

XmlElement ensure_element(const Definition& definition, std::string_view path) {
    XmlElement element = definition.root();
    for (const std::string_view text : split(path, '/')) {
        const PathStep step(text);
        const XmlElement found = step.find_in(element);
        element = found ? found : step.add_to(element);
    }
    return element;
}

/// Returns 1 if the last step of the path selects by an attribute, as "cell[id=0]" does, and else 0.
std::size_t selector_attribute_count(std::string_view path) {
    return path.ends_with(']') ? 1 : 0;
}

/// Removes the element at `path`, and then each parent that has no other content or attributes.
void remove_with_empty_parents(const Definition& definition, std::string_view path) {
    element_at(definition, path).remove();
    while (contains(path, "/")) {
        path = path.substr(0, path.rfind('/'));
        XmlElement element = element_at(definition, path);
        if (!element.is_blank()) {
            return;
        }
        if (element.attribute_count() > selector_attribute_count(path)) {
            return element.set_text("");
        }
        element.remove();
    }
}

/// Returns the values that `element` has now for the attributes that `values` names.
AttributeValues current_values(XmlElement element, AttributeValues values) {
    for (auto& [key, value] : values) {
        value = key == text_key ? element.text() : element.attribute(key.c_str());
    }
    return values;
}

void write_values(XmlElement element, const AttributeValues& values) {
    for (const auto& [key, value] : values) {
        if (key == text_key) {
            element.set_text(value.value_or(""));
        } else if (value) {
            element.set(key.c_str(), *value);
        } else {
            element.unset(key.c_str());
        }
    }
}

bool is_in_effect(const Definition& definition, const Setting& setting) {
    const XmlElement element = element_at(definition, setting.path);
    return element && current_values(element, setting.values) == setting.values;
}

/// Returns whether the element is still as gpuvm wrote it.
bool is_unchanged_by_user(const Definition& definition, const AppliedSetting& applied) {
    const Setting& setting = applied.setting;
    const XmlElement element = element_at(definition, setting.path);
    const auto written = std::count_if(setting.values.begin(), setting.values.end(),
                                       [](const auto& entry) { return entry.second && entry.first != text_key; });
    return is_in_effect(definition, setting) &&
           (applied.replaced ||
            (element.children().empty() &&
             element.attribute_count() == selector_attribute_count(setting.path) + static_cast<std::size_t>(written)));
}

/// Returns whether gpuvm's NUMA cells may be removed. The cells add up to the whole guest, so either all go or none
/// does. Memory hot-plug (<maxMemory>) needs them.
bool may_remove_cells(const Definition& definition, const AppliedDomainSettings& applied) {
    const auto untouched = std::count_if(applied.settings.begin(), applied.settings.end(), [&](const auto& one) {
        return one.setting.path.starts_with(cell_path) && is_unchanged_by_user(definition, one);
    });
    return untouched == std::ssize(element_at(definition, "cpu/numa").children()) &&
           !definition.root().child("maxMemory");
}

/// Adds to `applied` the vCPUs that libvirt has put into gpuvm's NUMA cells. When a guest gets more vCPUs, libvirt puts
/// them into its first cell, and that must not count as a change by the user.
void record_added_vcpus(const Definition& definition, AppliedDomainSettings& applied) {
    std::vector<std::pair<std::optional<std::string>*, XmlElement>> cells;
    NumberSet recorded;
    const auto parse_cpus = [](const std::optional<std::string>& text) {
        return parse_number_set(text.value_or("")).value_or(NumberSet());
    };
    for (AppliedSetting& one : applied.settings) {
        for (auto& [key, value] : one.setting.values) {
            if (one.setting.path.starts_with(cell_path) && key == "cpus") {
                cells.emplace_back(&value, element_at(definition, one.setting.path));
                recorded.merge(parse_cpus(value));
            }
        }
    }
    for (const auto& [value, element] : cells) {
        NumberSet known = parse_cpus(element.attribute("cpus"));
        std::erase_if(known, [&](std::uint32_t vcpu) { return !recorded.contains(vcpu); });
        if (element && known == parse_cpus(*value)) {
            *value = element.attribute("cpus");
        }
    }
}

void revert(const Definition& definition, const AppliedSetting& applied) {
    if (!is_unchanged_by_user(definition, applied)) {
        return;
    }
    if (applied.replaced) {
        write_values(element_at(definition, applied.setting.path), *applied.replaced);
    } else {
        remove_with_empty_parents(definition, applied.setting.path);
    }
}

AppliedSetting apply(const Definition& definition, const Setting& setting) {
    const XmlElement existing = element_at(definition, setting.path);
    AppliedSetting applied{setting, existing ? std::optional(current_values(existing, setting.values)) : std::nullopt};
    write_values(ensure_element(definition, setting.path), setting.values);
    return applied;
}

/// The two <qemu:arg> elements of a QEMU option and its value.
struct OptionUse {
    XmlElement option;
    XmlElement value;
};

std::vector<OptionUse> find_option_uses(const Definition& definition, std::string_view option) {
    const auto arguments = element_at(definition, "qemu:commandline").children("arg", qemu_uri);
    std::vector<OptionUse> uses;
    for (std::size_t at = 0; at + 1 < arguments.size(); ++at) {
        const std::string word = arguments[at].attribute("value").value_or("");
        if (word == option || (word.starts_with("--") && word.substr(1) == option)) {
            uses.push_back({arguments[at], arguments[at + 1]});
        }
    }
    return uses;
}

/// Returns the last use of an option with this value, since QEMU follows the last one.
std::optional<OptionUse> find_option_use(const Definition& definition, const std::string& option,
                                         const std::string& value) {
    const std::vector<OptionUse> uses = find_option_uses(definition, option);
    const auto found = std::find_if(uses.rbegin(), uses.rend(),
                                    [&](const OptionUse& use) { return use.value.attribute("value") == value; });
    return found != uses.rend() ? std::optional(*found) : std::nullopt;
}

void revert(const Definition& definition, const Argument& argument) {
    auto use = find_option_use(definition, argument.option, argument.value);
    if (use && argument.replaces) {
        use->value.set("value", *argument.replaces);
    } else if (use) {
        use->option.remove();
        use->value.remove();
        if (element_at(definition, "qemu:commandline").is_blank()) {
            remove_with_empty_parents(definition, "qemu:commandline");
        }
    }
}

Argument apply(const Definition& definition, Argument argument) {
    if (auto use =
            argument.replaces ? find_option_use(definition, argument.option, *argument.replaces) : std::nullopt) {
        use->value.set("value", argument.value);
        return argument;
    }
    XmlElement command_line = ensure_element(definition, "qemu:commandline");
    for (const std::string& word : {argument.option, argument.value}) {
        const auto earlier = command_line.children("arg", qemu_uri);
        command_line.add("arg", {{"value", word}}, earlier.empty() ? XmlElement() : earlier.back());
    }
    return {argument.option, argument.value};
}

void update_element_settings(const Definition& definition, AppliedDomainSettings& applied,
                             const std::vector<Setting>& requested) {
    record_added_vcpus(definition, applied);
    const bool can_remove_cells = may_remove_cells(definition, applied);
    std::vector<AppliedSetting> kept;
    for (const AppliedSetting& one : std::vector(applied.settings.rbegin(), applied.settings.rend())) {
        if (has(requested, one.setting) && is_in_effect(definition, one.setting)) {
            kept.push_back(one);
        } else if (can_remove_cells || !one.setting.path.starts_with(cell_path)) {
            revert(definition, one);
        }
    }
    applied.settings.clear();
    for (const Setting& setting : requested) {
        const auto same =
            std::find_if(kept.begin(), kept.end(), [&](const auto& one) { return one.setting == setting; });
        applied.settings.push_back(same != kept.end() ? *same : apply(definition, setting));
    }
}

} // namespace

void update_settings(Definition& definition, AppliedDomainSettings& applied, const DomainSettings& requested) {
    update_element_settings(definition, applied, requested.settings);
    std::vector<Argument> kept;
    for (const Argument& argument : std::exchange(applied.arguments, {})) {
        if (has(requested.arguments, argument) && find_option_use(definition, argument.option, argument.value)) {
            kept.push_back(argument);
        } else {
            revert(definition, argument);
        }
    }
    for (const Argument& argument : requested.arguments) {
        applied.arguments.push_back(has(kept, argument) ? argument : apply(definition, argument));
    }
}

std::optional<std::string> find_missing_setting(const Definition& definition, const AppliedDomainSettings& applied) {
    for (const AppliedSetting& one : applied.settings) {
        if (!is_in_effect(definition, one.setting)) {
            return one.setting.path;
        }
    }
    for (const Argument& argument : applied.arguments) {
        if (!find_option_use(definition, argument.option, argument.value)) {
            return argument.option + " " + argument.value;
        }
    }
    return std::nullopt;
}

bool is_in_effect(const Definition& definition, const DomainSettings& domain_settings) {
    AppliedDomainSettings applied{.arguments = domain_settings.arguments};
    for (const Setting& setting : domain_settings.settings) {
        applied.settings.push_back({setting});
    }
    return !find_missing_setting(definition, applied);
}

XmlElement element_at(const Definition& definition, std::string_view path) {
    XmlElement element = definition.root();
    for (const std::string_view step : split(path, '/')) {
        element = PathStep(step).find_in(element);
    }
    return element;
}

std::string property_path(const std::string& alias, std::string_view property) {
    return fmt::format("qemu:override/qemu:device[alias={}]/qemu:frontend/qemu:property[name={}]", alias, property);
}

Setting property_setting(const std::string& alias, std::string_view property, std::uint64_t value) {
    return {property_path(alias, property), {{"type", "unsigned"}, {"value", std::to_string(value)}}};
}

std::vector<std::string> qemu_option_values(const Definition& definition, std::string_view option) {
    std::vector<std::string> values;
    for (const OptionUse& use : find_option_uses(definition, option)) {
        values.push_back(use.value.attribute("value").value_or(""));
    }
    return values;
}

} // namespace gpuvm
