#pragma once

#include "gpuvm/verify/guest_facts.hpp"
#include "gpuvm/verify/verdict.hpp"

/// From NVML's readings and the kernel's log to failures and warnings.
namespace gpuvm {

/// Also for a check that was skipped for want of NVML, since the kernel's log may still condemn the card.
void judge_health(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);
void judge_burn(CheckResult& check);

/// For a card that CUDA lacks: the failure that those metrics of `health` show, if they show one.
[[nodiscard]] std::optional<Finding> diagnose_health(const protocol::Metrics& metrics, const std::string& name,
                                                     bool is_vgpu);

// Two parts of `judge_health`.

/// Adds the Xids of the kernel's log to the metrics, and judges them all.
void judge_xids(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);
void judge_nvlinks(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device);

} // namespace gpuvm
