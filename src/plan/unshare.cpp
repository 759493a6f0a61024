#include "gpuvm/base/commands.hpp"
#include "gpuvm/plan/share.hpp"
#include "plan/checks/ownership.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns the share that `detach` would end. A running guest may have a share that only its record still names.
DomainShare share_to_detach(const World& world, const DomainState& domain, const Definition& definition) {
    const sharing::ShareRecord* record = world.share_record(domain.uuid);
    return read_any_ownership(definition).share.value_or(record != nullptr ? share_in(*record) : DomainShare{});
}

/// A PCI ID cannot name a card of another host, since this host does not know that card.
bool names_shared_card(const World& world, const DomainShare& share, const Selector& selector, PciAddress gpu) {
    if (const auto* address = std::get_if<PciAddress>(&selector)) {
        return address->same_slot(gpu);
    }
    const PciDevice* device = share.from.empty() ? world.host.find(gpu) : nullptr;
    return device != nullptr && device->id == std::get<PciId>(selector);
}

} // namespace

bool detaches_share(const World& world, const DomainState& domain, const Selectors& selectors) {
    const Definition definition(domain.stored_xml);
    const Ownership ownership = read_ownership(definition);
    const bool is_stored = ownership.share || !share_devices(definition).empty();
    if (!is_stored && world.share_record(domain.uuid) == nullptr) {
        return false;
    }
    if (selectors.empty()) {
        return is_stored || ownership.is_idle();
    }
    const DomainShare share = share_to_detach(world, domain, definition);
    const auto names_a_card = [&](const Selector& selector) {
        return std::ranges::any_of(share.gpus,
                                   [&](PciAddress gpu) { return names_shared_card(world, share, selector, gpu); });
    };
    if (std::ranges::none_of(selectors.gpus, names_a_card)) {
        return false;
    }
    if (!selectors.companions.empty() || !std::ranges::all_of(selectors.gpus, names_a_card)) {
        throw Error(codes::usage, "a share cannot be detached together with other devices", "",
                    "name only cards of the share, which are " + join(share.gpus));
    }
    return true;
}

std::vector<PciAddress> cards_left_by_detach(const World& world, const DomainState& domain,
                                             const Selectors& selectors) {
    // A share that has been detached already, or that is a clone's, cannot be kept in part.
    const DomainShare share = read_share(Definition(domain.stored_xml)).value_or(DomainShare{});
    std::vector<PciAddress> left = share.gpus;
    std::erase_if(left, [&](PciAddress gpu) {
        return selectors.empty() || std::ranges::any_of(selectors.gpus, [&](const Selector& selector) {
                   return names_shared_card(world, share, selector, gpu);
               });
    });
    return left;
}

Plan plan_unshare(const World& world, const DomainState& domain, ApplyTime when) {
    Plan plan = empty_plan(world);
    Definition definition(domain.stored_xml);
    plan.gpus = share_to_detach(world, domain, definition).local_gpus();
    plan.edit.share = ShareEdit{};
    if (apply_edit(definition, plan.edit)) {
        append(plan.findings, check_editable(domain));
        plan.steps.emplace_back(
            step::Define{step::Define::Purpose::detach, domain.name, {}, plan.edit, domain.stored_xml});
    }
    const Definition live(domain.live_xml.value_or("<domain/>"));
    const bool is_in_guest = names_own_share_file(live);
    const sharing::ShareRecord* record = world.share_record(domain.uuid);
    if (record != nullptr && is_in_guest && when != ApplyTime::live) {
        plan.pending_restart = true;
        plan.findings.push_back(as_warning(
            {codes::release_pending, "the share of domain '" + domain.name + "' has not ended yet",
             "the running guest keeps it until it is shut down",
             "pass --live to end the share at once, with the guest's work on it; or shut the guest down; run: " +
                 gpuvm_command({"stop", gpuvm_domain(domain.name, domain.uuid)})}));
    } else if (record != nullptr) {
        plan.steps.emplace_back(step::RemoveShare{*record, is_in_guest});
    }
    plan.pending_restart = plan.pending_restart || find_foreign_share_file(live);
    return plan;
}

} // namespace gpuvm
