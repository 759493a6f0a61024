#include "domain/clone/qemu_arguments.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns DRIVER from "-global DRIVER.PROPERTY=VALUE" or "-global driver=DRIVER,property=...".
std::string_view global_driver(std::string_view value) {
    constexpr std::string_view key = "driver=";
    return value.starts_with(key) ? split(value.substr(key.size()), ',').front() : split(value, '.').front();
}

bool sets_only_chipset(std::string_view machine) {
    return std::ranges::all_of(split(machine, ','), [](std::string_view property) {
        return !contains(property, "=") || property.starts_with("highmem") ||
               has(words("type accel kernel_irqchip kernel-irqchip max-ram-below-4g gic-version smm vmport hpet"),
                   split(property, '=').front());
    });
}

/// Returns whether `value` turns on one of the space-separated `keys`. It may be in QEMU's key=value syntax or in JSON.
bool enables_any(std::string value, std::string_view keys) {
    std::erase_if(value, [](char letter) { return letter == '"' || letter == ' '; });
    std::ranges::replace(value, ':', '=');
    std::ranges::replace(value, '{', ',');
    std::ranges::replace(value, '}', ',');
    return std::ranges::any_of(split(value, ','), [&](std::string_view property) {
        const auto sides = split(property, '=');
        return has(words(keys), sides.front()) && (sides.size() == 1 || has(words("on yes true"), sides.back()));
    });
}

} // namespace

bool QemuOption::is_harmless() const {
    if (name == "-global") {
        const std::string_view driver = global_driver(value);
        return driver.ends_with("-cpu") || driver.ends_with("-pcihost") ||
               has(words("ICH9-LPC PIIX4_PM mch pcie-root-port kvm-pit"), driver);
    }
    if (name == "-machine" || name == "-M") {
        return sets_only_chipset(value);
    }
    return has(words("-cpu -fw_cfg -smbios -acpitable -overcommit -rtc -no-hpet"), name);
}

bool QemuOption::writes_an_image() const {
    if (name == "-drive") {
        return contains(value, "file") && !enables_any(value, "readonly read-only snapshot") &&
               !has(split(value, ','), "media=cdrom");
    }
    if (name == "-blockdev") {
        return contains(value, "filename") && !enables_any(value, "read-only");
    }
    // QEMU takes a word that follows no option as its first disk.
    return name.empty() || has(words("-hda -hdb -hdc -hdd -fda -fdb -sd -mtdblock -pflash"), name);
}

std::string QemuOption::str() const {
    return std::string(trim(name + " " + value));
}

std::vector<QemuOption> qemu_options(XmlElement command_line) {
    std::vector<QemuOption> options;
    for (const XmlElement argument : command_line.children("arg", command_line.name_space())) {
        const std::string word = argument.attribute("value").value_or("");
        if (word.starts_with('-')) {
            options.push_back({word.substr(word.starts_with("--") ? 1 : 0), ""});
        } else if (!options.empty() && options.back().value.empty()) {
            options.back().value = word;
        } else {
            options.push_back({"", word});
        }
    }
    return options;
}

} // namespace gpuvm
