#pragma once

#include "gpuvm/verify/guest_facts.hpp"

namespace gpuvm {

/// The metrics of `device-query`.
[[nodiscard]] protocol::Metrics facts_of(const GuestFacts& survey, const protocol::CudaDevice& device);

/// The whole card's memory, for a device that may be a MIG instance of it. Empty if it is not known.
[[nodiscard]] std::optional<double> card_memory_of(const GuestFacts& survey, const protocol::CudaDevice& device);

} // namespace gpuvm
