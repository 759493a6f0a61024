#pragma once

#include "gpuvm/probe/gpu.hpp"

/// What the checks that move data have in common.
namespace gpuvm::probe {

/// New for every call, so that data left in memory by an earlier run cannot pass.
[[nodiscard]] kernels::Word fresh_seed();

/// `wanted`, or less where `copies` such buffers would take over half of the free memory. A multiple of 64 KiB.
[[nodiscard]] std::size_t buffer_size(const Gpu& gpu, std::size_t wanted, std::size_t copies);

/// One thread for each of `count` elements.
[[nodiscard]] Grid grid_over(kernels::Index count);

/// Gigabytes a second, by the median of `seconds`, to one decimal place.
[[nodiscard]] double median_rate(std::size_t bytes, std::vector<double> seconds);

/// Throws `kind` unless the tally covers `count` elements and has none wrong. `what` names the elements.
void require_clean(const kernels::Tally& tally, kernels::Index count, protocol::FaultKind kind, std::string_view what);

} // namespace gpuvm::probe
