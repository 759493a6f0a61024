#pragma once

#include "gpuvm/plan/checks.hpp"

namespace gpuvm {

/// Completes `plan.edit`, which says what comes and goes, with all that follows for the rest of the definition: the
/// guest's buses, NUMA, cliques and its address space. Adds the reasons and findings to `plan`, and returns the
/// definition as the edit leaves it. Throws what `apply_edit` does.
[[nodiscard]] Definition shape(const World& world, const Definition& stored, Plan& plan);

/// What would go wrong at the first boot of a definition as it stands.
[[nodiscard]] Findings check_shape(const World& world, const DomainState& domain);

} // namespace gpuvm
