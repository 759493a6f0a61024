#pragma once

#include "probe/buffer.hpp"

/// Helpers that the checks share, to size buffers, compute rates and check data.
namespace gpuvm::probe {

/// Returns a different seed at every call, so that data left in memory by an earlier run cannot pass a check.
[[nodiscard]] kernels::Word fresh_seed();

/// Returns `max_bytes`, or less if `copies` buffers of that size would take over half of the free memory. The result is
/// a multiple of 64 KiB.
[[nodiscard]] std::size_t buffer_size(const Gpu& gpu, std::size_t max_bytes, std::size_t copies);

/// Returns a grid with one thread for each of `count` elements.
[[nodiscard]] Grid grid_over(kernels::Index count);

/// Returns the median, but at least the timer's resolution, so that it is safe to divide by.
[[nodiscard]] double median(std::vector<double> seconds);
/// Returns `amount` over the median time, in billions of bytes or operations a second.
[[nodiscard]] double median_rate(double amount, const std::vector<double>& seconds);
/// Adds the measured bandwidth of the GPU's own memory, and its theoretical peak, to the metrics.
void add_bandwidth(const Gpu& gpu, double rate, protocol::Metrics& metrics);

/// Launches a kernel that checks results, and returns its counts of checked and wrong elements. The kernel gets `args`,
/// and then a pointer to a new `Tally`.
template <typename Tally = kernels::Tally, typename... Args>
[[nodiscard]] Tally run_checking_kernel(Gpu& gpu, std::string_view ptx, const char* kernel, Args... args) {
    const DeviceVariable<Tally> tally(gpu);
    gpu.launch(ptx, kernel, gpu.filling_grid(), args..., tally.pointer());
    return tally.read();
}

/// Checks `count` elements from `first` on the CPU, and adds the outcome to `tally` as a checking kernel would.
template <typename Predicate>
void tally_range(kernels::Tally& tally, kernels::Index first, kernels::Index count, Predicate is_right) {
    for (kernels::Index index = first; index < first + count; ++index) {
        if (!is_right(index) && tally.wrong++ == 0) {
            tally.first_wrong = index;
        }
    }
    tally.checked += count;
}

/// Throws `wrong_result` unless a checking kernel has seen all `count` elements. `what` names them.
void require_covered(kernels::Index checked, kernels::Index count, std::string_view what);
/// Throws `wrong_result` unless the tally covers all `count` elements, and throws `kind` if any of them is wrong.
void require_no_errors(const kernels::Tally& tally, kernels::Index count, protocol::FaultKind kind,
                       std::string_view what);

/// Queues the kernel that writes `kernels::pattern`.
void fill_pattern(Gpu& gpu, const Buffer& buffer, kernels::Word seed, CuStream stream = nullptr);
/// Has the buffer's own GPU check that it holds the pattern of `seed`. Throws `kind` if it does not.
void require_pattern(Gpu& gpu, const Buffer& buffer, kernels::Word seed, protocol::FaultKind kind,
                     std::string_view what);

} // namespace gpuvm::probe
