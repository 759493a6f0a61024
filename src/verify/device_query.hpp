#pragma once

#include "gpuvm/verify/guest_facts.hpp"

namespace gpuvm {

/// The metrics of `device-query`.
[[nodiscard]] protocol::Metrics device_query_metrics(const GuestFacts& facts, const protocol::CudaDevice& device);

/// The whole card's memory, for a device that may be a MIG instance of it. Empty if it is not known.
[[nodiscard]] std::optional<double> whole_card_memory(const GuestFacts& facts, const protocol::CudaDevice& device);

} // namespace gpuvm
