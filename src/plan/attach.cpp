#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/plan/drivers.hpp"
#include "gpuvm/plan/fitness.hpp"
#include "gpuvm/plan/guard.hpp"
#include "gpuvm/plan/planners.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

Findings check_entitled(const World& world, const DomainState& domain, const Definition& definition,
                        const std::vector<PciAddress>& functions, const AttachOptions& options) {
    Findings findings;
    for (const auto& [address, owned] : read_ownership(definition).devices) {
        if (has(functions, address)) {
            append(findings, check_unmoved(world.host, owned.identity, detach_command_for(domain.name, address)));
        }
    }
    if (!options.shared) {
        append(findings, check_claims(world, functions, domain.uuid, Obstacle::any_claim,
                                      "detach it there first, or pass --shared if the two domains take turns"));
    } else if (options.start) {
        append(findings, check_claims(world, functions, domain.uuid, Obstacle::live_claim, "stop that domain first"));
    }
    return findings;
}

void plan_for_running(const DomainState& domain, const Definition& live, const std::vector<PciAddress>& functions,
                      const AttachOptions& options, Plan& plan) {
    std::vector<PciAddress> absent;
    std::vector<PciAddress> borrowed;
    for (const PciAddress address : functions) {
        if (const auto hostdev = live.hostdev(address); !hostdev) {
            absent.push_back(address);
        } else if (hostdev->managed && !options.guard) {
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

/// libvirt unbinds the domain's other managed devices without a look at who uses them, and it would be gpuvm that
/// asked.
Findings check_start(const Host& host, const Definition& definition, const std::vector<PciAddress>& functions,
                     bool has_hook) {
    Findings findings;
    const auto owned = read_ownership(definition).devices;
    // The hook turns persistence mode off, but runs only for a domain with a guard.
    const bool is_guarded =
        has_hook && std::any_of(owned.begin(), owned.end(), [](const auto& entry) { return entry.second.guard; });
    for (const PciAddress address : functions_taken_at_start(host, definition)) {
        if (has(functions, address)) {
            continue;
        }
        const PciDevice& device = host.at(address);
        append(findings, check_idle(device));
        if (device.usage.persistence == Persistence::on && !is_guarded) {
            findings.push_back({codes::gpu_busy, device.label() + " is in persistence mode",
                                "the domain names it with managed='yes', so its start would hang",
                                fmt::format("add {} to the command", address.str())});
        }
    }
    return findings;
}

/// Nothing is unbound until the guest starts, and then the hook looks again. So a holder only warns, unless that is
/// now.
Findings check_for_later(const Host& host, const std::vector<PciAddress>& functions, bool starts_now) {
    Findings findings;
    for (const PciAddress address : functions) {
        if (const PciDevice& device = host.at(address); !device.on_vfio()) {
            append(findings, starts_now ? check_unheld(device) : as_warnings(check_unheld(device)));
            append(findings, check_dispensable(device));
        }
    }
    return findings;
}

/// The hook goes in before the definition that needs it. What gpuvm had bound for this domain is the host's again.
void plan_on_start(World world, const DomainState& domain, const std::vector<PciAddress>& functions, Plan& plan) {
    if (!plan.steps.empty() || !world.hook_installed) {
        plan.steps.insert(plan.steps.begin(), {Action::install_hook, {}, "install the hook that guards a start"});
        if (!world.is_root) {
            plan.findings.push_back({codes::needs_root, "only root can let libvirt take a card from the host", "",
                                     "run the command as root"});
        }
    }
    std::erase_if(world.claims, [&](const auto& entry) {
        return entry.second.uuid == domain.uuid && !entry.second.live && has(functions, entry.first);
    });
    append(plan.findings, as_pending(plan_to_host(world, functions, plan)));
}

} // namespace

Plan plan_attach(const World& world, const DomainState& domain, const Selection& selection,
                 const AttachOptions& options) {
    Plan plan = empty_plan(world);
    plan.gpus = selection.gpus();
    plan.edit = {.add = selection.assignments(world.host), .guard = options.guard};
    const std::vector<PciAddress> functions = selection.functions();
    const bool starts = options.start && !domain.live_xml;
    Definition definition(domain.stored_xml);

    append(plan.findings, check_fitness(world.host, functions, definition.host_addresses()));
    append(plan.findings, check_entitled(world, domain, definition, functions, options));
    if (options.guard) {
        append(plan.findings, check_for_later(world.host, functions, starts));
    } else {
        plan_to_vfio(world, functions, plan);
    }

    try {
        if (apply_edit(definition, plan.edit)) {
            plan.steps.push_back(
                {Action::define, {}, fmt::format("add {} to domain '{}'", join(functions), domain.name)});
        }
    } catch (const Error& impossible) {
        plan.findings.push_back(impossible.finding());
    }
    if (options.guard) {
        plan_on_start(world, domain, functions, plan);
    }

    if (domain.live_xml) {
        plan_for_running(domain, Definition(*domain.live_xml), functions, options, plan);
    } else {
        const Findings memory = check_memory(world.host, definition, world.is_session);
        append(plan.findings, starts ? memory : as_warnings(memory));
    }
    if (starts) {
        append(plan.findings, check_start(world.host, definition, functions, world.hook_installed || options.guard));
        plan.steps.push_back({Action::start, {}, fmt::format("start domain '{}'", domain.name)});
    }
    if (!plan.steps.empty()) {
        append(plan.findings, check_editable(domain));
    }
    return plan;
}

} // namespace gpuvm
