#include "gpuvm/base/commands.hpp"
#include "gpuvm/plan/share.hpp"
#include "plan/checks/ownership.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns the card of the domain's share. A running guest may have a share that only its record still names.
std::optional<PciAddress> card_of_share(const World& world, const DomainState& domain, const Definition& definition) {
    if (const auto share = read_any_ownership(definition).share) {
        return share->gpu;
    }
    const auto record = world.share_records->find(domain.uuid);
    return record != world.share_records->end() ? std::optional(record->second.gpus.front()) : std::nullopt;
}

} // namespace

bool detaches_share(const World& world, const DomainState& domain, const Selectors& selectors) {
    const Definition definition(domain.stored_xml);
    const Ownership ownership = read_ownership(definition);
    const bool is_stored = ownership.share || !share_devices(definition).empty();
    if (!is_stored && !world.share_records->contains(domain.uuid)) {
        return false;
    }
    if (selectors.empty()) {
        return is_stored || ownership.is_idle();
    }
    const std::optional<PciAddress> gpu = card_of_share(world, domain, definition);
    const auto names_card = [&](const Selector& selector) {
        if (const auto* address = std::get_if<PciAddress>(&selector)) {
            return address->same_slot(*gpu);
        }
        const PciDevice* device = world.host.find(*gpu);
        return device != nullptr && device->id == std::get<PciId>(selector);
    };
    if (!gpu || std::ranges::none_of(selectors.gpus, names_card)) {
        return false;
    }
    if (!selectors.companions.empty() || !std::ranges::all_of(selectors.gpus, names_card)) {
        throw Error(codes::usage, "a share cannot be detached together with other devices", "",
                    "detach the share first; run: " + detach_command_text(domain.name, domain.uuid, *gpu));
    }
    return true;
}

Plan plan_unshare(const World& world, const DomainState& domain, ApplyTime when) {
    Plan plan = empty_plan(world);
    Definition definition(domain.stored_xml);
    if (const auto gpu = card_of_share(world, domain, definition)) {
        plan.gpus = {*gpu};
    }
    plan.edit.share = ShareEdit{};
    if (apply_edit(definition, plan.edit)) {
        append(plan.findings, check_editable(domain));
        plan.steps.emplace_back(
            step::Define{step::Define::Purpose::detach, domain.name, {}, plan.edit, domain.stored_xml});
    }
    const Definition live(domain.live_xml.value_or("<domain/>"));
    const bool is_in_guest = names_own_share_file(live);
    const auto record = world.share_records->find(domain.uuid);
    if (record != world.share_records->end() && is_in_guest && when != ApplyTime::live) {
        plan.pending_restart = true;
        plan.findings.push_back(as_warning(
            {codes::release_pending, "the share of domain '" + domain.name + "' has not ended yet",
             "the running guest keeps it until it is shut down",
             "pass --live to end the share at once, with the guest's work on it; or shut the guest down; run: " +
                 gpuvm_command({"stop", gpuvm_domain(domain.name, domain.uuid)})}));
    } else if (record != world.share_records->end()) {
        plan.steps.emplace_back(step::RemoveShare{record->second, is_in_guest});
    }
    plan.pending_restart = plan.pending_restart || find_foreign_share_file(live);
    return plan;
}

} // namespace gpuvm
