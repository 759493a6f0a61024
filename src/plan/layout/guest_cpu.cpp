#include "plan/layout/guest_cpu.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

constexpr Version first_with_maxphysaddr{8, 7};
constexpr Version first_with_maxphysaddr_limit{9, 3};
constexpr const char* maxphysaddr_path = "cpu/maxphysaddr";

/// Returns the user's -cpu option with the change appended. In QEMU's options, the last value of a property counts.
Argument changed_cpu_argument(const GuestCpu& cpu, CpuChange change) {
    std::string value = cpu.argument.value_or("");
    constexpr std::string_view no_gigabyte_pages = ",-pdpe1gb"; // This spelling would win over a later pdpe1gb=on.
    if (const std::size_t at = value.find(no_gigabyte_pages); change.gigabyte_pages && at != std::string::npos) {
        value.erase(at, no_gigabyte_pages.size());
    }
    if (change.bits) {
        value += fmt::format(",{}={}", cpu.uses_host_address_bits ? "host-phys-bits-limit" : "phys-bits", *change.bits);
    }
    return {"-cpu", value + (change.gigabyte_pages ? ",pdpe1gb=on" : ""), cpu.argument};
}

void set_address_bits(const Definition& definition, const GuestCpu& cpu, Version libvirt, std::uint32_t bits,
                      DomainSettings& domain_settings) {
    const std::string number = std::to_string(bits);
    const XmlElement present = element_at(definition, maxphysaddr_path);
    const bool is_passthrough = present.attribute("mode") == "passthrough";
    const bool is_host = definition.root().child("cpu").attribute("mode") == "host-passthrough";
    if (cpu.uses_host_address_bits && (is_host || is_passthrough) &&
        (libvirt >= first_with_maxphysaddr_limit || present.attribute("limit"))) {
        domain_settings.settings.push_back(
            {maxphysaddr_path, {{"mode", "passthrough"}, {"limit", number}, {"bits", std::nullopt}}});
        return;
    }
    // When QEMU takes the address bits from the host, it ignores the number that libvirt sets, and follows only a
    // limit.
    if (cpu.uses_host_address_bits) {
        domain_settings.arguments.push_back({"-global", "x86_64-cpu.host-phys-bits-limit=" + number});
    }
    if (libvirt < first_with_maxphysaddr && !present) {
        if (!cpu.uses_host_address_bits) {
            domain_settings.arguments.push_back({"-global", "x86_64-cpu.phys-bits=" + number});
        }
    } else if (!cpu.uses_host_address_bits || (!is_passthrough && cpu.bits != bits)) {
        domain_settings.settings.push_back(
            {maxphysaddr_path, {{"mode", "emulate"}, {"bits", number}, {"limit", std::nullopt}}});
    }
}

} // namespace

DomainSettings plan_cpu_settings(const Definition& definition, const GuestCpu& cpu, const Hypervisor& hypervisor,
                                 CpuChange change) {
    if (!change.bits && !change.gigabyte_pages) {
        return {};
    }
    if (cpu.argument) {
        return {.arguments = {changed_cpu_argument(cpu, change)}};
    }
    DomainSettings domain_settings;
    // A CPU feature needs a CPU model. libvirt itself would write qemu64 into a definition that has none.
    const XmlElement element = definition.root().child("cpu");
    if (change.gigabyte_pages && element.attribute("mode").value_or("custom") == "custom" && !element.child("model")) {
        if (!element) {
            domain_settings.settings.push_back({"cpu", {{"mode", "custom"}, {"match", "exact"}, {"check", "none"}}});
        }
        domain_settings.settings.push_back({"cpu/model", {{"fallback", "forbid"}, {"#text", "qemu64"}}});
    }
    if (change.bits) {
        set_address_bits(definition, cpu, hypervisor.libvirt, *change.bits, domain_settings);
    }
    if (change.gigabyte_pages) {
        domain_settings.settings.push_back({"cpu/feature[name=pdpe1gb]", {{"policy", "require"}}});
    }
    return domain_settings;
}

} // namespace gpuvm
