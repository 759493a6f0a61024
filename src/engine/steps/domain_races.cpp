#include "engine/steps/domain_races.hpp"

#include "engine/steps/redefinition.hpp"
#include "engine/steps/step_runner.hpp"
#include "gpuvm/domain/edit/share.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

template <typename Kind>
bool plan_has_step(const Plan& plan) {
    return std::ranges::any_of(plan.steps, [](const Step& step) { return std::holds_alternative<Kind>(step); });
}

bool ends_with_hand_over(const Plan& plan) {
    return !plan.steps.empty() && step_kind_of(plan.steps.back()).traits.phase == StepPhase::hand_over;
}

/// A guest that starts after the edit follows the new definition, so one look after the edit is enough. libvirt counts
/// a domain as running from the moment at which a start takes its copy of the definition.
void require_guest_as_planned(const step::Define& define, const Plan& plan, const StepContext& context) {
    const DomainControl& domain = context.domain_named(define.domain);
    // In a move, `pending_restart` is about the target, and the detach is about the source.
    const bool waits_for_guest =
        define.purpose == step::Define::Purpose::detach && plan.pending_restart && context.source == nullptr;
    if (!waits_for_guest && !plan_has_step<step::Release>(plan)) {
        return;
    }
    if (!domain.is_running()) {
        if (waits_for_guest) {
            throw domain_changed_error(domain, false);
        }
        return;
    }
    const Definition live(domain.live_xml());
    for (const step::Release& release : plan.steps_of_kind<step::Release>()) {
        if (live.hostdev(release.device.address)) {
            throw domain_changed_error(domain, true);
        }
    }
}

/// A guest that has started with its old share since the plan was made must not lose the file or the cards under it.
void require_guest_fits_share_steps(const Plan& plan, const DomainControl& domain) {
    if (!plan.edit.share || !domain.is_running()) {
        return;
    }
    const std::optional<DomainShare> in_guest = read_share(Definition(domain.live_xml()));
    const auto takes_share = [](const step::RemoveShare& step) { return !step.is_live; };
    const auto moves_share = [&](const step::WriteShare& step) {
        return step.replaced && !step.is_live &&
               (step.replaced->gpus != step.record.gpus || step.replaced->file_bytes != step.record.file_bytes);
    };
    if (in_guest && (std::ranges::any_of(plan.steps_of_kind<step::RemoveShare>(), takes_share) ||
                     std::ranges::any_of(plan.steps_of_kind<step::WriteShare>(), moves_share))) {
        throw domain_changed_error(domain, true);
    }
}

bool guest_lacks_a_device(const Definition& live, const Edit& edit) {
    return std::ranges::any_of(edit.add, [&](const Assignment& assignment) {
        // A card that is placed for hot-plug shows the guest only its first function.
        const bool only_first = edit.hot_plug && assignment.role == Role::card;
        return std::ranges::any_of(assignment.functions, [&](const PciIdentity& function) {
            return (!only_first || function == assignment.functions.front()) && !live.hostdev(function.address);
        });
    });
}

bool guest_differs_from_edit(const Definition& live, const Plan& plan) {
    const Edit& edit = plan.edit;
    if (edit.share) {
        return edit.share->share ? !has_share_device(live, *edit.share->share) : !share_devices(live).empty();
    }
    if (!edit.remove.empty()) {
        return std::ranges::any_of(edit.remove, [&](PciAddress address) { return live.hostdev(address).has_value(); });
    }
    return guest_lacks_a_device(live, edit) ||
           (edit.domain_settings && !plan_has_step<step::Start>(plan) && !is_in_effect(live, *edit.domain_settings));
}

} // namespace

Error domain_changed_error(const DomainControl& domain, bool is_running) {
    return {
        codes::domain_changed,
        fmt::format("domain '{}' {} while gpuvm was changing it", domain.name(), is_running ? "started" : "stopped"),
        "the change was planned for the state that the domain had before",
        "wait until nothing else starts or stops the domain, and run the command again"};
}

void start_with(DomainControl& domain, const std::vector<PciAddress>& functions) {
    try {
        domain.start();
    } catch (const Error&) {
        if (!domain.is_running()) {
            throw;
        }
        const Definition live(domain.live_xml());
        if (!std::ranges::all_of(functions, [&](PciAddress address) { return live.hostdev(address).has_value(); })) {
            throw domain_changed_error(domain, true);
        }
    }
}

void check_domain_after(const Step& step, const Plan& plan, const StepContext& context) {
    if (context.domain == nullptr) {
        return;
    }
    if (const auto* define = std::get_if<step::Define>(&step)) {
        require_guest_fits_share_steps(plan, *context.domain);
        require_guest_as_planned(*define, plan, context);
    } else if (&step == &plan.steps.back() && !ends_with_hand_over(plan) && plan_has_step<step::Define>(plan)) {
        require_edit_in(context.domain->stored_xml(), plan.edit);
    }
}

bool check_domain_at_end(const Plan& plan, const DomainState& planned_on, const DomainControl& domain) {
    const bool has_edit = plan_has_step<step::Define>(plan);
    if (plan.steps.empty() || (!has_edit && !planned_on.live_xml)) {
        return plan.pending_restart;
    }
    if (has_edit && ends_with_hand_over(plan)) {
        if (const auto omission = find_unapplied_change(Definition(domain.stored_xml()), plan.edit)) {
            throw Error({codes::define_failed,
                         fmt::format("another program has overwritten gpuvm's change to domain '{}'", domain.name()),
                         *omission + "; gpuvm has undone nothing, since the running guest may have the cards",
                         "check what else edits this domain, and run the command again"},
                        Exit::not_rolled_back);
        }
    }
    if (!domain.is_running()) {
        return false;
    }
    const Definition live(domain.live_xml());
    // libvirt gives a guest a new ID at each start.
    const bool is_planned_guest =
        planned_on.live_xml && Definition(*planned_on.live_xml).root().attribute("id") == live.root().attribute("id");
    return is_planned_guest ? plan.pending_restart : guest_differs_from_edit(live, plan);
}

} // namespace gpuvm
