#include "gpuvm/probe/measure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

namespace gpuvm::probe {

kernels::Word fresh_seed() {
    static kernels::Word calls = 0;
    const auto now = std::chrono::system_clock::now().time_since_epoch().count();
    return kernels::pattern(++calls, static_cast<kernels::Index>(now));
}

std::size_t buffer_size(const Gpu& gpu, std::size_t wanted, std::size_t copies) {
    constexpr std::size_t step = std::size_t{64} << 10U;
    return std::max(step, std::min(wanted, gpu.free_bytes() / 2 / copies) / step * step);
}

Grid grid_over(kernels::Index count) {
    constexpr unsigned threads = 1024;
    return {static_cast<unsigned>((count + threads - 1) / threads), threads};
}

double median_rate(std::size_t bytes, std::vector<double> seconds) {
    constexpr double timer_resolution = 0.5e-6;
    std::sort(seconds.begin(), seconds.end());
    const double median = std::max(seconds.at(seconds.size() / 2), timer_resolution);
    return std::round(static_cast<double>(bytes) / median / 1e8) / 10;
}

void require_clean(const kernels::Tally& tally, kernels::Index count, protocol::FaultKind kind, std::string_view what) {
    if (tally.checked != count) {
        throw Failure(protocol::FaultKind::wrong_result,
                      fmt::format("the checking kernel covered {} of {} {}", tally.checked, count, what));
    }
    if (tally.wrong != 0) {
        throw Failure(kind, fmt::format("wrong {}: {} of {}, the first at index {}", what, tally.wrong, count,
                                        tally.first_wrong));
    }
}

} // namespace gpuvm::probe
