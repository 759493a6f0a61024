#pragma once

#include "gpuvm/verify/expectation.hpp"
#include "gpuvm/verify/guest_facts.hpp"
#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

/// The `guest-pci` check for each GPU that a domain was given, in that order: it is in the guest, with its IDs, its
/// other functions, its BARs and its driver.
[[nodiscard]] std::vector<CheckResult> check_attached_gpus(const Expectation& expectation, const GuestFacts& facts);

/// The same check on a machine that is no domain, for each GPU that CUDA should see.
[[nodiscard]] std::vector<CheckResult> check_local_gpus(const GuestFacts& facts);

} // namespace gpuvm
