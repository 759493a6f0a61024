#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/protocol/report.hpp"

/// From what the probe saw to a cause and a fix.
namespace gpuvm {

/// Why CUDA has no device at all.
[[nodiscard]] Finding diagnose_no_cuda(const protocol::System& system, const std::optional<protocol::Fault>& fault);

/// Why CUDA does not see a GPU that is on the PCI bus.
[[nodiscard]] Finding diagnose_unseen(const protocol::System& system, const protocol::GuestDevice& gpu);

/// `what` is such as "vector-add on 0000:01:00.0".
[[nodiscard]] Finding diagnose_fault(const std::string& what, const protocol::Fault& fault);

[[nodiscard]] Finding unassigned_bar(PciAddress gpu, const Bar& bar);

} // namespace gpuvm
