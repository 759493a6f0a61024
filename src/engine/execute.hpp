#pragma once

#include "engine/steps/steps.hpp"

namespace gpuvm {

/// Writes the journal, runs the steps, and returns any warnings. If a step fails, undoes them and throws with exit 5.
/// If that fails too, throws with exit 6 and leaves the journal.
[[nodiscard]] Findings execute(const Plan& plan, const World& world, const Target& target);

} // namespace gpuvm
