#pragma once

#include "gpuvm/verify/guest_facts.hpp"

/// The metrics of `device-query`, which gpuvm derives from the probe's facts.
namespace gpuvm {

/// Returns the metrics of `device-query` for one device.
[[nodiscard]] protocol::Metrics device_query_metrics(const GuestFacts& facts, const protocol::CudaDevice& device);

/// Returns the bytes of memory of the whole card, of which `device` may be a MIG instance, or nothing if that is not
/// known.
[[nodiscard]] std::optional<double> whole_card_memory(const GuestFacts& facts, const protocol::CudaDevice& device);

} // namespace gpuvm
