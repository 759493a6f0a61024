#pragma once

#include "gpuvm/model/plan.hpp"
#include "gpuvm/plan/checks/findings.hpp"

namespace gpuvm {

struct GuestLayout {
    /// As the edit leaves it.
    Definition definition;
    Edit edit;
    Findings findings = {};
    std::vector<std::string> reasons = {};
    bool depends_on_versions = false;
    bool depends_on_pins = false;

    /// Makes the edit that of the plan, and adds the rest.
    void add_to(Plan& plan) const;
};

/// Completes an edit, which says what comes and goes, with all that follows for the rest of the definition: the guest's
/// buses, NUMA, cliques and its address space. Throws what `apply_edit` does.
[[nodiscard]] GuestLayout plan_guest_layout(const World& world, const Definition& stored, Edit edit);

/// What would go wrong at the first boot of a definition as it stands.
[[nodiscard]] Findings check_guest_layout(const World& world, const DomainState& domain);

} // namespace gpuvm
