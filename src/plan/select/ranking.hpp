#pragma once

#include "gpuvm/host/topology.hpp"

#include <set>

/// Chooses the best set of GPUs among the free ones.
namespace gpuvm {

/// How good a set of GPUs is. A lower score is better. The members are compared in order, so each one only breaks ties
/// in those before it.
struct Score {
    /// The largest distance between any two GPUs of the set.
    Distance farthest = Distance::same;
    /// The sum of the distances over all pairs of GPUs in the set.
    int distance = 0;
    /// The sum of the GPUs' ranks in `Candidates`, so that the most capable cards stay free.
    int capability_rank = 0;
    /// The number of wholly free PCIe switches from which the set takes a GPU. Fewer leaves more whole ones for others.
    int switches = 0;
    /// The number of wholly free NUMA nodes from which the set takes a GPU. Fewer leaves more whole nodes for others.
    int nodes = 0;
    /// How close the set is to the GPUs of running domains, summed over all pairs.
    int closeness_to_running = 0;

    auto operator<=>(const Score&) const = default; // NOLINT(readability-implicit-bool-conversion): generated code
};

/// A set of GPUs, with its score.
struct RankedSet {
    Score score;
    /// The newly chosen GPUs, sorted by address. Those in `Occupancy::kept` are not listed.
    std::vector<PciAddress> gpus;

    [[nodiscard]] bool beats(const RankedSet& other) const {
        return score != other.score ? score < other.score : gpus < other.gpus;
    }
};

/// What the host's other GPUs are doing.
struct Occupancy {
    /// The GPUs that are in the set already.
    std::vector<PciAddress> kept = {};
    /// Every GPU that is not free, including those in `kept` and `running`.
    std::set<PciAddress> taken = {};
    /// The GPUs that are in running domains.
    std::set<PciAddress> running = {};
};

/// The free GPUs, each with the rank of its kind of card on this host. The least capable kind has the lowest rank.
using Candidates = std::map<PciAddress, int>;

/// Returns the best set of `count` candidates, which is the one that trying every set would find. There must be at
/// least `count` candidates.
[[nodiscard]] RankedSet best_gpu_set(const Host& host, const Occupancy& occupancy, const Candidates& candidates,
                                     std::size_t count);

} // namespace gpuvm
