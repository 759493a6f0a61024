#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/plan/guard.hpp"
#include "gpuvm/plan/planners.hpp"
#include "plan/checks/fitness.hpp"
#include "plan/drivers.hpp"
#include "plan/layout/guest_layout.hpp"
#include "plan/layout/hot_plug.hpp"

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
    std::vector<PciAddress> arriving = functions;
    std::erase_if(arriving, [&](PciAddress address) { return definition.hostdev(address).has_value(); });
    append(findings, check_quarantine(world, arriving));
    if (!options.shared) {
        append(findings, check_claims(world, functions, domain.uuid, Obstacle::any_claim,
                                      "detach it there first, or pass --shared if the two domains take turns"));
    } else if (options.start || (options.when == When::live && domain.live_xml)) {
        append(findings, check_claims(world, functions, domain.uuid, Obstacle::live_claim, "stop that domain first"));
    }
    return findings;
}

void plan_for_running(const DomainState& domain, const Definition& stored, const std::vector<PciAddress>& functions,
                      const AttachOptions& options, Plan& plan) {
    const Definition live(domain.live_xml.value());
    std::vector<PciAddress> absent;
    std::vector<PciAddress> borrowed;
    for (const PciAddress address : functions) {
        if (const auto hostdev = live.hostdev(address); !hostdev) {
            if (const auto wanted = stored.hostdev(address);
                !plan.live_devices.contains(address) && !(wanted && wanted->hidden)) {
                absent.push_back(address);
            }
        } else if (hostdev->managed && !options.guard) {
            borrowed.push_back(address);
        }
    }
    plan.pending_restart = !absent.empty() || (plan.edit.tuning && !is_in_effect(live, *plan.edit.tuning));
    if (options.start && !absent.empty()) {
        plan.findings.push_back(
            {codes::restart_needed, fmt::format("domain '{}' is running without {}", domain.name, join(absent)),
             "without --live, a guest gets new cards only when it starts",
             "shut it down first, pass --live, or leave out --start to store the change for its next start"});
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

/// Leaves `definition` as the plan would.
void plan_edit(const World& world, const DomainState& domain, const Selection& selection, const AttachOptions& options,
               Definition& definition, Plan& plan) {
    plan.edit = edit_adding(world.host, definition, selection, options.guest);
    plan.edit.guard = options.guard;
    plan.edit.hot_plug = plan.edit.hot_plug || options.when == When::live;
    if (options.when == When::live && domain.live_xml) {
        choose_live_slots(world, domain, selection, plan);
    }
    const std::string before = definition.str();
    GuestLayout shaped = plan_guest_layout(world, definition, plan.edit);
    shaped.add_to(plan);
    definition = std::move(shaped.definition);
    if (const std::vector<PciAddress> functions = selection.functions(); definition.str() != before) {
        plan.steps.push_back({Action::define,
                              {},
                              functions.empty() ? fmt::format("set the spare ports of domain '{}'", domain.name)
                                                : fmt::format("add {} to domain '{}'", join(functions), domain.name)});
    }
    if (!plan.edit.live_slots.empty()) {
        plan_plugs(world.host, domain, definition, plan);
    }
    if (!selection.switches.empty()) {
        plan.reasons.push_back("a whole board brings its NVSwitches, " + join(selection.switches) +
                               "; the guest needs NVIDIA's fabric manager");
    }
    for (const Hostdev& hostdev : definition.hostdevs()) {
        if (plan.edit.hot_plug && hostdev.hidden && has(selection.functions(), hostdev.source)) {
            plan.reasons.push_back(
                hostdev.source.str() +
                " goes to VFIO but not into the guest, since a multifunction slot cannot be unplugged");
        }
    }
}

} // namespace

Edit edit_adding(const Host& host, const Definition& definition, const Selection& selection,
                 const GuestOptions& options) {
    if (options.spare_ports > 0U && chipset_of(definition) == Chipset::i440fx) {
        throw Error(codes::machine_unsupported, "an i440fx machine has no ports to reserve",
                    "it hot-plugs cards with small BARs into any free slot", "leave out --reserve-ports, or use q35");
    }
    if (options.layout_options.hide_kvm && chipset_of(definition) == Chipset::arm_virt) {
        throw Error(codes::machine_unsupported, "only an x86 guest can hide KVM", "", "leave out --hide-kvm");
    }
    return {.add = selection.assignments(host),
            .hot_plug = options.hot_plug,
            .rom = options.rom,
            .layout_options = options.layout_options,
            .spare_ports = options.spare_ports};
}

Plan plan_attach(const World& world, const DomainState& domain, const Selection& selection,
                 const AttachOptions& options) {
    Plan plan = empty_plan(world);
    plan.gpus = selection.gpus();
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
        plan_edit(world, domain, selection, options, definition, plan);
    } catch (const Error& impossible) {
        plan.findings.push_back(impossible.finding());
    }
    if (options.guard) {
        plan_on_start(world, domain, functions, plan);
    }

    if (domain.live_xml) {
        plan_for_running(domain, definition, functions, options, plan);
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
