#include "probe/measure.hpp"
#include "probe/ranks.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numbers>
#include <numeric>

// The Monte Carlo part of `multi-gpu`, which moves no data between the GPUs.
namespace gpuvm::probe {
namespace {

using kernels::Index;

struct Count {
    /// The hits in each rank's share of the points.
    std::vector<Index> hits;
    double seconds;
};

/// Counts the random points of a square that fall inside a quarter circle. The first rank does every share if `alone`.
Count count_shares(const Ranks& ranks, Index share, kernels::Word seed, bool alone) {
    std::deque<DeviceVariable<Index>> counters;
    for (std::size_t part = 0; part < ranks.size(); ++part) {
        Gpu& gpu = ranks.gpu(alone ? 0 : part);
        gpu.load(modules::multi_gpu(), "count_hits");
        counters.emplace_back(gpu);
    }
    const auto launch_all = [&] {
        for (std::size_t part = 0; part < ranks.size(); ++part) {
            const std::size_t rank = alone ? 0 : part;
            ranks.gpu(rank).launch(modules::multi_gpu(), "count_hits", ranks.grid(rank), counters[part].pointer(),
                                   share, Index{part * share}, seed);
        }
    };
    Count count{{}, ranks.time(launch_all)};
    for (const DeviceVariable<Index>& counter : counters) {
        count.hits.push_back(counter.read());
    }
    return count;
}

} // namespace

void monte_carlo(const Ranks& ranks, protocol::Metrics& metrics) {
    // The size of a GPU's memory is used as a guess at its speed. The largest cards get 2^30 points each, which takes
    // about 3 ms.
    const Index share = ranks.buffer_size(std::size_t{1} << 30U, 8);
    const kernels::Word seed = fresh_seed();
    const Count together = count_shares(ranks, share, seed, false);
    const Count alone = count_shares(ranks, share, seed, true);

    const auto points = static_cast<double>(share * ranks.size());
    const auto estimate = [&](const Count& count) {
        return 4 * static_cast<double>(std::accumulate(count.hits.begin(), count.hits.end(), Index{0})) / points;
    };
    // A correct run is off by more than seven standard deviations only once in 10^11 runs.
    const double allowed = 7 * std::sqrt(std::numbers::pi * (4 - std::numbers::pi) / points);
    if (!(std::abs(estimate(alone) - std::numbers::pi) < allowed)) {
        ranks.throw_for_rank(0, {info_of(protocol::Check::multi_gpu).wrong_result,
                                 fmt::format("a Monte Carlo run with {:.0f} random points gave {:.6f} for pi", points,
                                             estimate(alone))});
    }
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        if (together.hits[rank] != alone.hits[rank]) {
            ranks.throw_for_rank(
                rank, {info_of(protocol::Check::multi_gpu).wrong_result,
                       fmt::format("rank {} counted {} Monte Carlo hits, and rank 0 counted {} of the same points",
                                   rank, together.hits[rank], alone.hits[rank])});
        }
    }
    put(metrics, metric::pi, estimate(together));
    put(metrics, metric::monte_carlo_speedup, protocol::rounded(alone.seconds / together.seconds));
}

} // namespace gpuvm::probe
