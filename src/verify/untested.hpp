#pragma once

#include "gpuvm/verify/criteria.hpp"

/// Lists what a verdict did not test, so that a pass hides nothing.
namespace gpuvm {

/// Warns if a check that passed covered too few of its GPU's SMs, or too little of its memory.
void judge_coverage(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);

/// Returns each check, card, or part of either that the verdict says nothing about, with the reason.
[[nodiscard]] std::vector<Untested> list_untested(const Verdict& verdict, const GuestFacts& facts,
                                                  const Criteria& criteria);

} // namespace gpuvm
