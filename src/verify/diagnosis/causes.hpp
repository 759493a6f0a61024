#pragma once

#include "gpuvm/verify/verdict.hpp"

/// Finds the failures that are only effects of another failure.
namespace gpuvm {

/// Whether a finding with that code is a fault of the whole machine, whichever GPU shows it.
[[nodiscard]] bool is_machine_wide(Code code);

/// Sets `explained_by` on each failure that follows from another, so that a cause is reported once.
void link_failures_to_causes(std::vector<CheckResult>& checks);

} // namespace gpuvm
