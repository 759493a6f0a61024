#pragma once

#include "gpuvm/verify/expectation.hpp"
#include "gpuvm/verify/guest_facts.hpp"
#include "gpuvm/verify/verdict.hpp"

/// The `guest-pci` check, which gpuvm judges from the probe's list of PCI devices.
namespace gpuvm {

/// Returns a row for each GPU in `expectation`, in the same order. A row passes if the guest has the GPU, with its IDs,
/// its other functions, its BARs and its driver.
[[nodiscard]] std::vector<CheckResult> check_attached_gpus(const Expectation& expectation, const GuestFacts& facts);

/// Returns a `guest-pci` row for each GPU that CUDA should see, on a machine that is not a domain of this host.
[[nodiscard]] std::vector<CheckResult> check_local_gpus(const GuestFacts& facts);

} // namespace gpuvm
