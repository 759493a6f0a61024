#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/plan/checks.hpp"
#include "gpuvm/plan/drivers.hpp"
#include "gpuvm/plan/planners.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

Findings check_unmoved(const Host& host, const DomainState& domain, const Ownership& ownership,
                       const std::vector<PciAddress>& functions) {
    Findings findings;
    for (const PciAddress address : functions) {
        const auto owned = ownership.devices.find(address);
        if (owned == ownership.devices.end() || owned->second.identity == host.at(address)) {
            continue;
        }
        const PciId id = owned->second.identity.id;
        std::vector<PciAddress> candidates = host.endpoints();
        std::erase_if(candidates, [&](PciAddress other) { return host.at(other).id != id; });
        findings.push_back({codes::device_moved,
                            fmt::format("{} is not the device that was attached there", host.at(address).label()),
                            fmt::format("that was a {}, and the host has {}", id.str(),
                                        candidates.empty() ? "none now" : "one at " + join(candidates)),
                            fmt::format("run 'gpuvm detach {} {}', then attach the right card",
                                        shell_quote(domain.name), address.str())});
    }
    return findings;
}

void plan_for_running(const DomainState& domain, const Definition& live, const std::vector<PciAddress>& functions,
                      AttachOptions options, Plan& plan) {
    std::vector<PciAddress> absent;
    std::vector<PciAddress> borrowed;
    for (const PciAddress address : functions) {
        if (const auto hostdev = live.hostdev(address); !hostdev) {
            absent.push_back(address);
        } else if (hostdev->managed) {
            borrowed.push_back(address);
        }
    }
    plan.pending_restart = !absent.empty();
    if (options.start && plan.pending_restart) {
        plan.findings.push_back({codes::restart_needed,
                                 fmt::format("domain '{}' is running without {}", domain.name, join(absent)),
                                 "a guest gets new cards only when it starts",
                                 "shut it down first, or leave out --start to store the change for its next start"});
    }
    if (!borrowed.empty()) {
        plan.findings.push_back(
            as_warning({codes::rebind_needed,
                        fmt::format("libvirt may give {} back to the host when the guest stops", join(borrowed)),
                        "the guest was started with managed='yes'", "run this command again once it has stopped"}));
    }
}

/// libvirt unbinds these without a look at who uses them, and it would be gpuvm that asked it to.
Findings check_start(const Host& host, const DomainState& domain, const Selection& selection) {
    Findings findings;
    for (const PciAddress address : functions_taken_at_start(host, domain, selection)) {
        const PciDevice& device = host.at(address);
        append(findings, check_idle(device));
        if (device.usage.persistence == Persistence::on) {
            findings.push_back({codes::gpu_busy, device.label() + " is in persistence mode",
                                "the domain names it with managed='yes', so its start would hang",
                                fmt::format("add {} to the command", address.str())});
        }
    }
    return findings;
}

} // namespace

std::vector<PciAddress> functions_taken_at_start(const Host& host, const DomainState& domain,
                                                 const Selection& selection) {
    std::vector<PciAddress> taken;
    for (const Hostdev& hostdev : Definition(domain.stored_xml).hostdevs()) {
        const PciDevice* device = host.find(hostdev.source);
        if (hostdev.managed && device != nullptr && !device->on_vfio() && !has(selection.functions(), hostdev.source)) {
            taken.push_back(hostdev.source);
        }
    }
    return taken;
}

Plan plan_attach(const World& world, const DomainState& domain, const Selection& selection, AttachOptions options) {
    Plan plan{.gpus = selection.gpus(), .edit = {.add = selection.assignments(world.host)}, .bindings = world.bindings};
    const std::vector<PciAddress> functions = selection.functions();
    Definition definition(domain.stored_xml);

    append(plan.findings, check_isolation(world.host, functions, definition.host_addresses()));
    append(plan.findings, check_unmoved(world.host, domain, read_ownership(definition), functions));
    if (!options.shared) {
        append(plan.findings, check_claims(world, functions, domain.uuid, Obstacle::any_claim,
                                           "detach it there first, or pass --shared if the two domains take turns"));
    } else if (options.start) {
        append(plan.findings,
               check_claims(world, functions, domain.uuid, Obstacle::live_claim, "stop that domain first"));
    }
    plan_to_vfio(world, functions, plan);

    try {
        if (apply_edit(definition, plan.edit)) {
            plan.steps.push_back(
                {Action::define, {}, fmt::format("add {} to domain '{}'", join(functions), domain.name)});
        }
    } catch (const Error& impossible) {
        plan.findings.push_back(impossible.finding());
    }

    if (domain.live_xml) {
        plan_for_running(domain, Definition(*domain.live_xml), functions, options, plan);
    } else if (options.start) {
        append(plan.findings, check_start(world.host, domain, selection));
        plan.steps.push_back({Action::start, {}, fmt::format("start domain '{}'", domain.name)});
    }
    if (!plan.steps.empty()) {
        append(plan.findings, check_editable(domain));
    }
    return plan;
}

} // namespace gpuvm
