#pragma once

#include "gpuvm/verify/guest_facts.hpp"

/// Recognizes GPUs that a container, a batch job or the user hides from CUDA on purpose.
namespace gpuvm {

/// Returns how the GPU is hidden from CUDA on purpose, or nothing if it is not.
[[nodiscard]] std::optional<std::string> why_hidden(const GuestFacts& facts, const protocol::GuestDevice& gpu);

/// Returns the NVIDIA GPUs that CUDA should see. On a machine that is not a domain, this leaves out GPUs on VFIO, which
/// belong to some guest, and GPUs that are hidden on purpose.
[[nodiscard]] std::vector<protocol::GuestDevice> gpus_expected_in_cuda(const GuestFacts& facts);

} // namespace gpuvm
