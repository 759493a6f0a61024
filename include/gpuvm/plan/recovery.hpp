#pragma once

#include "gpuvm/model/plan.hpp"

namespace gpuvm {

/// A change as it is written down before its first step: enough to finish it or to undo it.
struct Journal {
    struct Target {
        std::string connection;
        std::string uuid;
        /// As `devices_of` gives it.
        Edit edit;

        bool operator==(const Target&) const = default;
    };

    /// Empty unless a look at a definition tells whether the change got past its turning point.
    std::optional<Target> target;
    std::vector<Step> steps;
    Bindings before;
    Bindings after;

    bool operator==(const Journal&) const = default;
};

/// Empty for a plan that cannot be left half done. `domain` is null for a plan without one.
[[nodiscard]] std::optional<Journal> journal_for(const World& world, const Plan& plan, const DomainState* domain,
                                                 const std::string& connection);

struct RecoveryPlan {
    /// Otherwise it is undone.
    bool finishes = false;
    Plan plan;
    /// What to store if a step of that plan fails: its devices as release pending.
    Bindings fallback;
};

/// Every plan puts devices on VFIO first, then edits the definition, then gives devices back. So work whose edit has
/// arrived is finished, and other work is undone, and neither ever takes a device from a host driver.
/// `stored_xml` is the target's definition; it is empty if the domain has gone.
[[nodiscard]] RecoveryPlan plan_recovery(World world, const Journal& journal,
                                         const std::optional<std::string>& stored_xml);

} // namespace gpuvm
