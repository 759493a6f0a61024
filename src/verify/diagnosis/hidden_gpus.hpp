#pragma once

#include "gpuvm/verify/guest_facts.hpp"

/// GPUs that a container, a batch job or the user keeps from CUDA.
namespace gpuvm {

/// How the GPU is hidden from CUDA on purpose, if it is.
[[nodiscard]] std::optional<std::string> why_hidden(const GuestFacts& facts, const protocol::GuestDevice& gpu);

/// The NVIDIA GPUs that CUDA should see. On a machine that is no domain, that leaves out those on VFIO, which are some
/// guest's, and those that are hidden on purpose.
[[nodiscard]] std::vector<protocol::GuestDevice> gpus_expected_in_cuda(const GuestFacts& facts);

} // namespace gpuvm
