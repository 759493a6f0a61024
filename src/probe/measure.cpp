#include "probe/measure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

namespace gpuvm::probe {

using kernels::Index;
using kernels::Word;

Word fresh_seed() {
    static Word calls = 0;
    const auto now = std::chrono::system_clock::now().time_since_epoch().count();
    return kernels::pattern(++calls, static_cast<Index>(now));
}

std::size_t buffer_size(const Gpu& gpu, std::size_t max_bytes, std::size_t copies) {
    constexpr std::size_t step = std::size_t{64} << 10U;
    return std::max(step, std::min(max_bytes, gpu.free_bytes() / 2 / copies) / step * step);
}

Grid grid_over(Index count) {
    constexpr unsigned threads = 1024;
    return {static_cast<unsigned>((count + threads - 1) / threads), threads};
}

double median(std::vector<double> seconds) {
    constexpr double timer_resolution = 0.5e-6;
    std::sort(seconds.begin(), seconds.end());
    return std::max(seconds.at(seconds.size() / 2), timer_resolution);
}

double median_rate(double amount, const std::vector<double>& seconds) {
    return protocol::rounded(amount / median(seconds) / 1e9);
}

void add_bandwidth(const Gpu& gpu, double rate, protocol::Metrics& metrics) {
    constexpr double transfers_a_cycle = 2;
    const double cycles = gpu.device().attribute(CuAttribute::memory_clock_khz) * 1e3;
    const double peak = transfers_a_cycle * cycles * gpu.device().attribute(CuAttribute::memory_bus_bits) / 8 / 1e9;
    put(metrics, metric::bandwidth_gb_s, rate);
    // An integrated GPU gets no peak, since its reported memory clock is wrong: twice the real one on a GB10, and the
    // SMs' clock on an Orin.
    if (peak > 0 && !gpu.facts().integrated) {
        put(metrics, metric::peak_gb_s, protocol::rounded(peak));
        put(metrics, metric::percent_of_peak, protocol::percent(rate, peak));
    }
}

void require_covered(Index checked, Index count, std::string_view what) {
    if (checked != count) {
        throw Failure(protocol::FaultKind::wrong_result,
                      fmt::format("the checking kernel covered {} of {} {}", checked, count, what));
    }
}

void require_no_errors(const kernels::Tally& tally, Index count, protocol::FaultKind kind, std::string_view what) {
    require_covered(tally.checked, count, what);
    if (tally.wrong != 0) {
        throw Failure(kind, fmt::format("wrong {}: {} of {}, the first at index {}", what, tally.wrong, count,
                                        tally.first_wrong));
    }
}

void fill_pattern(Gpu& gpu, const Buffer& buffer, Word seed, CuStream stream) {
    gpu.launch(modules::transfer(), "fill_pattern", gpu.filling_grid().on(stream), buffer.pointer(),
               Index{buffer.bytes() / sizeof(Word)}, seed);
}

void require_pattern(Gpu& gpu, const Buffer& buffer, Word seed, protocol::FaultKind kind, std::string_view what) {
    const Index count = buffer.bytes() / sizeof(Word);
    require_no_errors(run_checking_kernel(gpu, modules::transfer(), "check_pattern", buffer.pointer(), count, seed),
                      count, kind, what);
}

} // namespace gpuvm::probe
