#pragma once

#include "gpuvm/host/topology.hpp"

#include <set>

/// Which of some cards make the best set.
namespace gpuvm {

/// Less is better, and each member counts only among sets that tie in those before it.
struct Score {
    /// Between any two of its cards.
    Distance farthest = Distance::same;
    /// The sum over all pairs.
    int distance = 0;
    /// The sum of its cards' `capability_rank`.
    int capability_rank = 0;
    /// How many it touches that were wholly free.
    int switches = 0;
    int nodes = 0;
    /// For each of its cards and each card in a running domain, how close the two are.
    int load = 0;

    auto operator<=>(const Score&) const = default; // NOLINT(readability-implicit-bool-conversion): generated code
};

struct RankedSet {
    Score score;
    /// Sorted, and without those that were kept.
    std::vector<PciAddress> gpus;

    [[nodiscard]] bool beats(const RankedSet& other) const {
        return score != other.score ? score < other.score : gpus < other.gpus;
    }
};

/// What the host's other GPUs are doing.
struct Occupancy {
    /// Part of the set already.
    std::vector<PciAddress> kept = {};
    /// Not free, those that are kept or running included.
    std::set<PciAddress> taken = {};
    std::set<PciAddress> running = {};
};

/// Each free GPU, with its place among the host's kinds of card, from the least capable up.
using Candidates = std::map<PciAddress, int>;

/// The result is that of trying every set. There must be at least `count` candidates.
[[nodiscard]] RankedSet best_set(const Host& host, const Occupancy& occupancy, const Candidates& candidates,
                                 std::size_t count);

} // namespace gpuvm
