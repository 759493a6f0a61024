#pragma once

#include "gpuvm/verify/verdict.hpp"

/// From NVML's readings to failures and warnings.
namespace gpuvm {

void judge_health(CheckResult& check, bool in_use);
void judge_burn(CheckResult& check);

} // namespace gpuvm
