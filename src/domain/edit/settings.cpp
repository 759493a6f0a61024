#include "gpuvm/domain/settings.hpp"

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

    [[nodiscard]] XmlElement make_in(XmlElement parent) const {
        XmlElement made = parent.add(name.c_str(), {}, is_qemu ? XmlElement() : parent.child("os"));
        if (is_qemu) {
            made.use_root_name_space("qemu", qemu_uri);
        }
        if (!key.empty()) {
            made.set(key.c_str(), value);
        }
        return made;
    }

    bool is_qemu;
    std::string name;
    std::string key;
    std::string value;
};

XmlElement make_element(const Definition& definition, std::string_view path) {
    XmlElement element = definition.root();
    for (const std::string_view text : split(path, '/')) {
        const PathStep step(text);
        const XmlElement found = step.find_in(element);
        element = found ? found : step.make_in(element);
    }
    return element;
}

std::size_t key_count(std::string_view path) {
    return path.ends_with(']') ? 1 : 0;
}

/// Removes the element, and then each above it for as long as it says nothing.
void prune(const Definition& definition, std::string_view path) {
    element_at(definition, path).remove();
    while (contains(path, "/")) {
        path = path.substr(0, path.rfind('/'));
        XmlElement element = element_at(definition, path);
        if (!element.is_blank()) {
            return;
        }
        if (element.attribute_count() > key_count(path)) {
            return element.set_text("");
        }
        element.remove();
    }
}

AttributeValues values_in(XmlElement element, AttributeValues values) {
    for (auto& [key, value] : values) {
        value = key == text_key ? element.text() : element.attribute(key.c_str());
    }
    return values;
}

void put(XmlElement element, const AttributeValues& values) {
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
    return element && values_in(element, setting.values) == setting.values;
}

bool is_untouched(const Definition& definition, const AppliedSetting& applied) {
    const Setting& setting = applied.setting;
    const XmlElement element = element_at(definition, setting.path);
    const auto written = std::count_if(setting.values.begin(), setting.values.end(),
                                       [](const auto& entry) { return entry.second && entry.first != text_key; });
    return is_in_effect(definition, setting) &&
           (applied.replaced ||
            (element.children().empty() &&
             element.attribute_count() == key_count(setting.path) + static_cast<std::size_t>(written)));
}

/// Guest nodes add up to the guest, so they go together or not at all. Memory hot-plug depends on them.
bool may_remove_cells(const Definition& definition, const AppliedTuning& applied) {
    const auto untouched = std::count_if(applied.settings.begin(), applied.settings.end(), [&](const auto& one) {
        return one.setting.path.starts_with(cell_path) && is_untouched(definition, one);
    });
    return untouched == std::ssize(element_at(definition, "cpu/numa").children()) &&
           !definition.root().child("maxMemory");
}

/// When a guest gets more vCPUs, libvirt puts them into its first node. That is nobody's edit of the node.
void follow_added_vcpus(const Definition& definition, AppliedTuning& applied) {
    std::vector<std::pair<std::optional<std::string>*, XmlElement>> cells;
    NumberSet recorded;
    const auto set_of = [](const std::optional<std::string>& text) {
        return parse_number_set(text.value_or("")).value_or(NumberSet());
    };
    for (AppliedSetting& one : applied.settings) {
        for (auto& [key, value] : one.setting.values) {
            if (one.setting.path.starts_with(cell_path) && key == "cpus") {
                cells.emplace_back(&value, element_at(definition, one.setting.path));
                recorded.merge(set_of(value));
            }
        }
    }
    for (const auto& [value, element] : cells) {
        NumberSet known = set_of(element.attribute("cpus"));
        std::erase_if(known, [&](std::uint32_t vcpu) { return !recorded.contains(vcpu); });
        if (element && known == set_of(*value)) {
            *value = element.attribute("cpus");
        }
    }
}

void take_back(const Definition& definition, const AppliedSetting& applied) {
    if (!is_untouched(definition, applied)) {
        return;
    }
    if (applied.replaced) {
        put(element_at(definition, applied.setting.path), *applied.replaced);
    } else {
        prune(definition, applied.setting.path);
    }
}

AppliedSetting apply(const Definition& definition, const Setting& setting) {
    const XmlElement existing = element_at(definition, setting.path);
    AppliedSetting applied{setting, existing ? std::optional(values_in(existing, setting.values)) : std::nullopt};
    put(make_element(definition, setting.path), setting.values);
    return applied;
}

struct OptionUse {
    XmlElement option;
    XmlElement value;
};

std::vector<OptionUse> uses_of(const Definition& definition, std::string_view option) {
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

/// The last, since that is the one that QEMU follows.
std::optional<OptionUse> find_use(const Definition& definition, const std::string& option, const std::string& value) {
    const std::vector<OptionUse> uses = uses_of(definition, option);
    const auto found = std::find_if(uses.rbegin(), uses.rend(),
                                    [&](const OptionUse& use) { return use.value.attribute("value") == value; });
    return found != uses.rend() ? std::optional(*found) : std::nullopt;
}

void take_back(const Definition& definition, const Argument& argument) {
    auto use = find_use(definition, argument.option, argument.value);
    if (use && argument.replaces) {
        use->value.set("value", *argument.replaces);
    } else if (use) {
        use->option.remove();
        use->value.remove();
        if (element_at(definition, "qemu:commandline").is_blank()) {
            prune(definition, "qemu:commandline");
        }
    }
}

Argument apply(const Definition& definition, Argument argument) {
    if (auto use = argument.replaces ? find_use(definition, argument.option, *argument.replaces) : std::nullopt) {
        use->value.set("value", argument.value);
        return argument;
    }
    XmlElement command_line = make_element(definition, "qemu:commandline");
    for (const std::string& word : {argument.option, argument.value}) {
        const auto earlier = command_line.children("arg", qemu_uri);
        command_line.add("arg", {{"value", word}}, earlier.empty() ? XmlElement() : earlier.back());
    }
    return {argument.option, argument.value};
}

void retune_settings(const Definition& definition, AppliedTuning& applied, const std::vector<Setting>& wanted) {
    follow_added_vcpus(definition, applied);
    const bool cells_may_go = may_remove_cells(definition, applied);
    std::vector<AppliedSetting> kept;
    for (const AppliedSetting& one : std::vector(applied.settings.rbegin(), applied.settings.rend())) {
        if (has(wanted, one.setting) && is_in_effect(definition, one.setting)) {
            kept.push_back(one);
        } else if (cells_may_go || !one.setting.path.starts_with(cell_path)) {
            take_back(definition, one);
        }
    }
    applied.settings.clear();
    for (const Setting& setting : wanted) {
        const auto same =
            std::find_if(kept.begin(), kept.end(), [&](const auto& one) { return one.setting == setting; });
        applied.settings.push_back(same != kept.end() ? *same : apply(definition, setting));
    }
}

} // namespace

void retune(Definition& definition, AppliedTuning& applied, const Tuning& wanted) {
    retune_settings(definition, applied, wanted.settings);
    std::vector<Argument> kept;
    for (const Argument& argument : std::exchange(applied.arguments, {})) {
        if (has(wanted.arguments, argument) && find_use(definition, argument.option, argument.value)) {
            kept.push_back(argument);
        } else {
            take_back(definition, argument);
        }
    }
    for (const Argument& argument : wanted.arguments) {
        applied.arguments.push_back(has(kept, argument) ? argument : apply(definition, argument));
    }
}

std::optional<std::string> find_lost_setting(const Definition& definition, const AppliedTuning& applied) {
    for (const AppliedSetting& one : applied.settings) {
        if (!is_in_effect(definition, one.setting)) {
            return one.setting.path;
        }
    }
    for (const Argument& argument : applied.arguments) {
        if (!find_use(definition, argument.option, argument.value)) {
            return argument.option + " " + argument.value;
        }
    }
    return std::nullopt;
}

bool is_in_effect(const Definition& definition, const Tuning& tuning) {
    AppliedTuning applied{.arguments = tuning.arguments};
    for (const Setting& setting : tuning.settings) {
        applied.settings.push_back({setting});
    }
    return !find_lost_setting(definition, applied);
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

std::vector<std::string> option_values(const Definition& definition, std::string_view option) {
    std::vector<std::string> values;
    for (const OptionUse& use : uses_of(definition, option)) {
        values.push_back(use.value.attribute("value").value_or(""));
    }
    return values;
}

} // namespace gpuvm
