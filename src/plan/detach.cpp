#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/plan/checks/devices.hpp"
#include "gpuvm/plan/planners.hpp"
#include "plan/drivers.hpp"
#include "plan/layout/guest_layout.hpp"
#include "plan/layout/hot_plug.hpp"
#include "plan/select/boards.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// By gpuvm's record if it has one, else by the host.
bool is_gpu(const Host& host, const Ownership& ownership, PciAddress address) {
    const auto owned = ownership.devices.find(address);
    const PciIdentity* identity = owned != ownership.devices.end() ? &owned->second.identity : host.find(address);
    return identity != nullptr && identity->pci_class.is_display();
}

/// Everything that the definition names or gpuvm's record lists.
std::set<PciAddress> known_functions(const Definition& definition, const Ownership& ownership) {
    std::set<PciAddress> known;
    for (const Hostdev& hostdev : definition.hostdevs()) {
        known.insert(hostdev.source);
    }
    for (const auto& [address, device] : ownership.devices) {
        known.insert(address);
    }
    return known;
}

std::set<PciAddress> named_functions(const Host& host, const Ownership& ownership, const std::set<PciAddress>& known,
                                     Selectors selectors) {
    std::set<PciAddress> named;
    // Where the definition explains an address, the host is not asked: the device may be gone, or replaced.
    const auto explained = [&](const Selector& selector) {
        const auto* address = std::get_if<PciAddress>(&selector);
        if (address == nullptr || !known.contains(*address) ||
            (!ownership.devices.contains(*address) && host.find(*address) != nullptr)) {
            return false;
        }
        const auto owned = ownership.devices.find(*address);
        const bool whole_slot = owned == ownership.devices.end() || owned->second.role == Role::card;
        std::copy_if(known.begin(), known.end(), std::inserter(named, named.end()),
                     [&](PciAddress one) { return whole_slot ? one.same_slot(*address) : one == *address; });
        return true;
    };
    std::erase_if(selectors.gpus, explained);
    std::erase_if(selectors.companions, explained);
    const std::vector<PciAddress> functions = select(host, selectors).functions();
    named.insert(functions.begin(), functions.end());
    return named;
}

Findings check_none_unmanaged(const Host& host, const DomainState& domain, const Definition& definition) {
    const Ownership ownership = read_ownership(definition);
    std::vector<PciAddress> unmanaged;
    for (const Hostdev& hostdev : definition.hostdevs()) {
        if (!ownership.devices.contains(hostdev.source) && is_gpu(host, ownership, hostdev.source)) {
            unmanaged.push_back(hostdev.source);
        }
    }
    if (unmanaged.empty()) {
        return {};
    }
    return {{codes::unmanaged_gpus, fmt::format("domain '{}' would keep {}", domain.name, join(unmanaged)),
             "without names, detach takes out only what gpuvm attached",
             fmt::format("name what should go: gpuvm detach {} {}", shell_quote(domain.name), join(unmanaged, " "))}};
}

/// Leaves `definition` as the plan would. Nothing about the cards that stay may keep one from leaving, so if they
/// cannot be shaped, their settings stay as they are.
void plan_edit(const World& world, const DomainState& domain, Definition& definition, Plan& plan) {
    const std::string before = definition.str();
    const Edit bare = plan.edit;
    try {
        GuestLayout shaped = plan_guest_layout(world, definition, bare);
        // A refusal may be for want of those facts.
        plan.depends_on_versions = shaped.depends_on_versions;
        plan.depends_on_pins = shaped.depends_on_pins;
        refuse_on_errors(shaped.findings);
        shaped.add_to(plan);
        definition = std::move(shaped.definition);
    } catch (const Error& error) {
        append(plan.findings, as_warnings(error.all_findings()));
        apply_edit(definition, bare);
    }
    if (definition.str() != before) {
        const std::vector<PciAddress> functions(bare.remove.begin(), bare.remove.end());
        append(plan.findings, check_editable(domain));
        plan.steps.push_back({Action::define,
                              {},
                              fmt::format("remove {} from domain '{}'",
                                          functions.empty() ? "the spare ports" : join(functions), domain.name)});
    }
}

} // namespace

std::vector<PciAddress> functions_to_detach(const World& world, const DomainState& domain, const Selectors& selectors,
                                            When when) {
    const Host& host = world.host;
    const Definition definition(domain.stored_xml);
    const Ownership ownership = read_ownership(definition);
    const std::set<PciAddress> known = known_functions(definition, ownership);
    std::set<PciAddress> leaving = named_functions(host, ownership, known, selectors);
    // A running guest still has what a detach without --live has taken from its definition.
    std::set<PciAddress> lingering;
    if (when == When::live && domain.live_xml) {
        for (const PciAddress address : Definition(*domain.live_xml).host_addresses()) {
            const auto binding = world.bindings.find(address);
            if (!known.contains(address) &&
                (selectors.empty() ? binding != world.bindings.end() : leaving.contains(address))) {
                lingering.insert(address);
            }
        }
    }
    std::erase_if(leaving, [&](PciAddress address) { return !known.contains(address); });
    leaving.merge(lingering);

    // Companions go with the last card.
    const bool a_card_stays = std::any_of(ownership.devices.begin(), ownership.devices.end(), [&](const auto& entry) {
        return entry.second.role == Role::card && !leaving.contains(entry.first);
    });
    if (selectors.empty() || !a_card_stays) {
        for (const auto& [address, device] : ownership.devices) {
            leaving.insert(address);
        }
    }
    // NVSwitches stay only with their whole board, since they reach all its GPUs.
    std::vector<PciAddress> staying = definition.host_addresses();
    std::erase_if(staying, [&](PciAddress address) { return leaving.contains(address); });
    const std::vector<PciAddress> needed = switches_for(host, staying);
    for (const auto& [address, device] : ownership.devices) {
        if (device.role == Role::fabric && !has(needed, address) && !leaving.empty()) {
            leaving.insert(address);
        }
    }
    return {leaving.begin(), leaving.end()};
}

Plan plan_detach(World world, const DomainState& domain, const Selectors& selectors, When when) {
    const std::vector<PciAddress> functions = functions_to_detach(world, domain, selectors, when);
    Plan plan = empty_plan(world);
    plan.edit.remove = {functions.begin(), functions.end()};
    Definition definition(domain.stored_xml);
    const Ownership ownership = read_ownership(definition);
    std::copy_if(functions.begin(), functions.end(), std::back_inserter(plan.gpus),
                 [&](PciAddress address) { return is_gpu(world.host, ownership, address); });

    if (selectors.empty()) {
        append(plan.findings, check_none_unmanaged(world.host, domain, definition));
    }
    const bool is_live = when == When::live && domain.live_xml;
    if (is_live) {
        plan_unplugs(world, domain, functions, plan);
    }
    // The guest that a card is unplugged from keeps its ports for the next one.
    const bool takes_last = !ownership.devices.empty() &&
                            std::all_of(ownership.devices.begin(), ownership.devices.end(),
                                        [&](const auto& entry) { return plan.edit.remove.contains(entry.first); });
    if (!is_live && (selectors.empty() || takes_last)) {
        plan.edit.spare_ports = 0;
    }
    if (!functions.empty() || (plan.edit.spare_ports && !ownership.is_idle())) {
        plan_edit(world, domain, definition, plan);
    }
    if (domain.live_xml) {
        for (const PciAddress address : Definition(*domain.live_xml).host_addresses()) {
            plan.pending_restart =
                plan.pending_restart || !(definition.hostdev(address) || plan.live_devices.contains(address));
        }
    }

    std::erase_if(world.claims, [&](const auto& entry) {
        return entry.second.uuid == domain.uuid && !entry.second.live && plan.edit.remove.contains(entry.first);
    });
    append(plan.findings, as_pending(plan_to_host(world, functions, plan)));
    return plan;
}

} // namespace gpuvm
