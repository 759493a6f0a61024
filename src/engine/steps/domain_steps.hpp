#pragma once

#include "engine/steps/domain_races.hpp"
#include "engine/steps/hot_plug.hpp"
#include "engine/steps/redefinition.hpp"
#include "engine/steps/step_handler.hpp"

#include <algorithm>

/// The steps that change a domain's stored definition or its running guest.
namespace gpuvm {

inline bool is_in_a_running_guest(const JournalStep& step, const RecoveryFacts& facts) {
    return step.device && std::ranges::any_of(facts.world.claims->on(*step.device), &Claim::live);
}

/// Tells whether the journal's domain is running with a share.
inline bool has_share_in_running_guest(const RecoveryFacts& facts) {
    return facts.journal.target &&
           std::ranges::any_of(facts.world.claims->shares_of(facts.journal.target->uuid), &Sharer::live);
}

template <>
struct StepHandler<step::Unplug> {
    static constexpr StepTraits traits{.phase = StepPhase::prepare, .waits_for_guest = true};

    static void perform(const step::Unplug& step, StepContext& context) {
        unplug(context.domain_named(step.domain), step.address, step.hostdev_xml, context.unplug_limit,
               Interruptible::yes);
    }
    static void undo(const step::Unplug& step, StepContext& context) {
        if (DomainControl& domain = context.domain_named(step.domain); domain.is_running()) {
            plug(domain, step.address, step.hostdev_xml);
        }
    }
    static bool is_done(const JournalStep& step, const RecoveryFacts& facts) {
        return !is_in_a_running_guest(step, facts);
    }
    static void recover(const JournalStep& /*step*/, RecoveryWork& work) { work.leaves_guest_to_user = true; }
};

template <>
struct StepHandler<step::Define> {
    static constexpr StepTraits traits{.phase = StepPhase::turning_point, .needs_journal = false};

    void perform(const step::Define& step, StepContext& context) {
        append(context.warnings,
               redefinition_.apply(context.domain_named(step.domain), step.edit, step.planned_on_xml));
    }
    void undo(const step::Define& step, StepContext& context) const {
        redefinition_.undo(context.domain_named(step.domain), step.edit);
    }
    /// An edit that neither adds nor removes a device has no target in the journal, and counts as done.
    static bool is_done(const JournalStep& /*step*/, const RecoveryFacts& facts) {
        const auto& target = facts.journal.target;
        return !target || !find_unapplied_change(Definition(facts.stored_xml.value_or("<domain/>")), target->edit);
    }
    /// libvirt stores a definition wholly or not at all, so a kill leaves no work.
    static void recover(const JournalStep& /*step*/, RecoveryWork& /*work*/) {}

private:
    Redefinition redefinition_;
};

template <>
struct StepHandler<step::Plug> {
    static constexpr StepTraits traits{.phase = StepPhase::hand_over, .waits_for_guest = true};

    static void perform(const step::Plug& step, StepContext& context) {
        try {
            plug(*context.domain, step.device.address, step.hostdev_xml);
        } catch (const Error&) {
            if (context.domain->is_running()) {
                throw;
            }
            throw domain_changed_error(*context.domain, false);
        }
    }
    static void undo(const step::Plug& step, StepContext& context) {
        unplug(*context.domain, step.device.address, step.hostdev_xml, {}, Interruptible::no);
    }
    static bool is_done(const JournalStep& step, const RecoveryFacts& facts) {
        return is_in_a_running_guest(step, facts);
    }
    static void recover(const JournalStep& /*step*/, RecoveryWork& work) { work.leaves_guest_to_user = true; }
};

template <>
struct StepHandler<step::Start> {
    static constexpr StepTraits traits{.phase = StepPhase::hand_over, .needs_journal = false, .waits_for_guest = true};

    static void perform(const step::Start& step, StepContext& context) { start_with(*context.domain, step.functions); }
    /// There is nothing to undo: a start is the last step of a plan, and libvirt cleans up after a start that fails.
    static void undo(const step::Start& /*step*/, StepContext& /*context*/) {}
    static bool is_done(const JournalStep& /*step*/, const RecoveryFacts& facts) {
        return std::ranges::any_of(facts.journal.steps,
                                   [&](const JournalStep& other) { return is_in_a_running_guest(other, facts); }) ||
               std::ranges::any_of(facts.world.claims->all(),
                                   [&](const Claim& claim) {
                                       return claim.live && facts.journal.target &&
                                              claim.uuid == facts.journal.target->uuid;
                                   }) ||
               has_share_in_running_guest(facts);
    }
    static void recover(const JournalStep& /*step*/, RecoveryWork& work) { work.leaves_guest_to_user = true; }
};

} // namespace gpuvm
