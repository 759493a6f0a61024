#pragma once

#include "gpuvm/verify/diagnosis.hpp"
#include "gpuvm/verify/expectation.hpp"

namespace gpuvm {

/// The `guest-pci` check for each GPU that a domain was given, in that order: it is in the guest, with its IDs, its
/// other functions, its BARs and its driver.
[[nodiscard]] std::vector<CheckResult> check_given_gpus(const Expectation& expectation, const Survey& survey);

/// The NVIDIA GPUs that CUDA should see. On a machine that is no domain, one on VFIO belongs to some guest.
[[nodiscard]] std::vector<protocol::GuestDevice> gpus_for_cuda(const Survey& survey, bool is_domain);

/// The same check on a machine that is no domain, for each of those.
[[nodiscard]] std::vector<CheckResult> check_own_gpus(const Survey& survey);

} // namespace gpuvm
