#pragma once

#include "gpuvm/verify/guest_facts.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Turns NVML's readings and the kernel's log into failures and warnings.
namespace gpuvm {

/// Judges a `health` row. Call it even if the check was skipped because NVML is missing, since the kernel's log may
/// still show a fault.
void judge_health(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);
/// Judges the throttling that `burn` saw.
void judge_burn(CheckResult& check);

/// Returns the failure that the `health` metrics of a card show, if any. It is for a card that CUDA does not see, and
/// which therefore has no row.
[[nodiscard]] std::optional<Finding> diagnose_health(const protocol::Metrics& metrics, const std::string& name,
                                                     bool is_vgpu);

// `judge_health` calls the functions below.

/// Adds the Xids of the kernel's log to the metrics, and judges them all.
void judge_xids(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);
/// Fails or warns if NVLinks are down that should be up.
void judge_nvlinks(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);

} // namespace gpuvm
