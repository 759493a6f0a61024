#pragma once

#include "gpuvm/host/dump.hpp"
#include "gpuvm/plan/planners.hpp"
#include "support/test.hpp"

namespace gpuvm::test {

/// Returns the world of the sample host. The comment at the top of configs/host.json describes its cards.
inline World sample_world() {
    return World::with_no_records(read_host_dump(GPUVM_SOURCE_FOLDER "/configs/host.json"));
}

/// Returns the selectors of a command line with these GPUs, and with these devices after --with.
inline Selectors named(const Strings& gpus, const Strings& companions = {}) {
    Selectors selectors;
    for (const std::string& gpu : gpus) {
        selectors.gpus.push_back(parse_selector(gpu));
    }
    for (const std::string& companion : companions) {
        selectors.companions.push_back(parse_selector(companion));
    }
    return selectors;
}

inline std::string domain_xml(const std::string& devices = "", const std::string& machine = "q35") {
    return "<domain>\n  <name>vm</name>\n  <uuid>0A-0B</uuid>\n  <os>\n    <type machine=\"" + machine +
           "\">hvm</type>\n  </os>\n  <devices>\n    <video/>" + devices + "\n  </devices>\n</domain>\n";
}

inline std::string hostdev_xml(int bus, int function = 0, const std::string& inside = "") {
    return "<hostdev type='pci' managed='yes'><source><address bus='" + std::to_string(bus) + "' function='" +
           std::to_string(function) + "'/></source>" + inside + "</hostdev>";
}

inline DomainState stopped_domain(const std::string& devices = "") {
    return {"vm", "own", domain_xml(devices)};
}

inline Plan attach_plan(const World& world, const Selectors& selectors, const DomainState& domain = stopped_domain(),
                        const AttachOptions& options = {}) {
    return plan_attach(world, domain, select(world.host, selectors), options);
}

/// Adds the claims of a domain's stored definition and of its running guest, as `observe` does.
inline void add_claims(Claims& claims, const DomainState& domain) {
    for (const bool live : {false, true}) {
        const Definition definition(live ? domain.live_xml.value_or("<domain/>") : domain.stored_xml);
        const auto records = read_ownership(definition).devices;
        if (const auto share = read_ownership(definition).share) {
            claims.add_share(*share, {{}, domain.name, domain.uuid, live});
        }
        for (const Hostdev& hostdev : definition.hostdevs()) {
            const auto record = records.find(hostdev.source);
            claims.add({PciFunction{hostdev.source}, domain.name, domain.uuid, live, hostdev.managed,
                        record != records.end() ? std::optional(record->second) : std::nullopt});
        }
    }
}

/// Lists a plan's steps, such as "bind 0000:01:00.0". The steps on boot rules and on the hook are left out.
inline Strings steps_of(const Plan& plan) {
    Strings steps;
    for (const Step& step : plan.steps) {
        const StepReport report = report_step(step);
        if (!report.changes_file) {
            steps.push_back(report.action + (report.device ? " " + report.device->str() : ""));
        }
    }
    return steps;
}

} // namespace gpuvm::test
