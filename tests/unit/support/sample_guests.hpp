#pragma once

#include "support/planning.hpp"

#include <fmt/core.h>

/// Sample hosts and guests for the tests of a guest's layout.
namespace gpuvm::test {

inline Path golden_folder() {
    return GPUVM_SOURCE_FOLDER "/tests/unit/plan/golden";
}

/// Returns a world with one of the hosts in tests/unit/plan/golden.
inline World golden_world(const std::string& name, Version libvirt = {9, 0}, Version qemu = {7, 2}) {
    World world = World::with_no_records(read_host_dump(golden_folder() / (name + ".json")));
    world.hypervisor = {libvirt, qemu, false};
    return world;
}

constexpr const char* host_cpu = "<cpu mode=\"host-passthrough\"/>";

/// Describes a sample guest. It has 8 vCPUs, and by default 8 GiB of memory and OVMF.
struct Guest {
    /// XML to insert as children of <domain>.
    std::string settings = {};
    int gibibytes = 8;
    std::string firmware = "efi";
    std::string machine = "q35";
    std::string architecture = "x86_64";
    /// XML to insert as children of <devices>.
    std::string devices = {};

    [[nodiscard]] DomainState domain() const {
        return {"vm", "own",
                fmt::format(R"(<domain xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0" type="kvm">
  <name>vm</name>
  <memory unit="GiB">{}</memory>
  <vcpu>8</vcpu>
  <os firmware="{}">
    <type arch="{}" machine="{}">hvm</type>
  </os>{}
  <devices>
    <video/>{}
  </devices>
</domain>
)",
                            gibibytes, firmware, architecture, machine, settings.empty() ? "" : "\n  " + settings,
                            devices)};
    }
};

/// Returns a <qemu:commandline> element with one option and its value.
inline std::string command_line(const std::string& option, const std::string& value) {
    return fmt::format(R"(<qemu:commandline><qemu:arg value="{}"/><qemu:arg value="{}"/></qemu:commandline>)", option,
                       value);
}

/// Returns the domain as it is after the plan's edit.
inline DomainState after(DomainState domain, const Plan& plan) {
    Definition definition(domain.stored_xml);
    apply_edit(definition, plan.edit);
    domain.stored_xml = definition.str();
    return domain;
}

/// Returns a line for each setting of a plan, such as "cpu/maxphysaddr emulate 44", and for each QEMU option with its
/// value.
inline Strings describe_settings(const Plan& plan) {
    const DomainSettings domain_settings = plan.edit.domain_settings.value_or(DomainSettings{});
    Strings lines;
    for (const Setting& setting : domain_settings.settings) {
        lines.push_back(setting.path);
        for (const auto& [key, value] : setting.values) {
            lines.back() += value ? " " + *value : "";
        }
    }
    for (const Argument& argument : domain_settings.arguments) {
        lines.push_back(argument.option + " " + argument.value);
    }
    return lines;
}

/// Returns the addresses of the first `count` GPUs of the golden host "hgx".
inline Strings hgx_gpus(std::size_t count = 8) {
    Strings gpus{"13:00", "33:00", "53:00", "63:00", "93:00", "b3:00", "d3:00", "e3:00"};
    gpus.resize(count);
    return gpus;
}

} // namespace gpuvm::test
