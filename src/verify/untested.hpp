#pragma once

#include "gpuvm/verify/criteria.hpp"

namespace gpuvm {

/// Warns if a check that passed has reached too little of its GPU.
void judge_coverage(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);

/// Each check, part of a check, part of a card and card that the verdict says nothing about, with the reason.
[[nodiscard]] std::vector<Untested> list_untested(const Verdict& verdict, const GuestFacts& facts,
                                                  const Criteria& criteria);

} // namespace gpuvm
