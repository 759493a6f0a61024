#pragma once

#include "gpuvm/verify/guest_facts.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Finds out why CUDA does not see a GPU that is on the PCI bus. In each function, `name` is what the finding calls the
/// GPU.
namespace gpuvm {

/// Returns the most certain explanation of why CUDA does not see a GPU.
[[nodiscard]] Finding diagnose_missing_gpu(const GuestFacts& facts, const protocol::GuestDevice& gpu,
                                           const std::string& name);
/// Returns why CUDA does not see a GPU that lacks a BAR or is not on NVIDIA's driver. Returns nothing for any other
/// GPU.
[[nodiscard]] std::optional<Finding> diagnose_binding(const GuestFacts& facts, const protocol::GuestDevice& gpu,
                                                      const std::string& name);

/// Returns why CUDA has no device at all: a `device-query` row for each card with a fault of its own, and a row without
/// a GPU for a fault of the machine. There is at least one row.
[[nodiscard]] std::vector<CheckResult> diagnose_no_cuda(const GuestFacts& facts,
                                                        const std::map<PciAddress, GpuName>& names);

[[nodiscard]] Finding mig_without_instance(const std::string& name);
/// Returns the `bar-unassigned` finding for a BAR to which the firmware gave no address. `name` names the GPU.
[[nodiscard]] Finding unassigned_bar(const GuestFacts& facts, const std::string& name, const Bar& bar);

} // namespace gpuvm
