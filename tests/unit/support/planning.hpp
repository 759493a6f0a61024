#pragma once

#include "gpuvm/host/dump.hpp"
#include "gpuvm/plan/planners.hpp"
#include "support/test.hpp"

namespace gpuvm::test {

/// configs/host.json says what its cards are.
inline World sample_world() {
    return {read_host_dump(GPUVM_SOURCE_FOLDER "/configs/host.json")};
}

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

/// Such as "bind 0000:01:00.0", without the steps on files.
inline Strings steps_of(const Plan& plan) {
    Strings steps;
    for (const Step& step : plan.steps) {
        if (!is_on_file(step.action)) {
            steps.push_back(std::string(name_of(step.action)) + (step.device ? " " + step.device->str() : ""));
        }
    }
    return steps;
}

} // namespace gpuvm::test
