#pragma once

#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

/// Sets `explained_by` on each failure that follows from another, so that a cause is reported once.
void trace_causes(std::vector<CheckResult>& checks);

} // namespace gpuvm
