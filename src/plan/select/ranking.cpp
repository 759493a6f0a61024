#include "plan/select/ranking.hpp"

#include <algorithm>
#include <numeric>
#include <variant>

namespace gpuvm {
namespace {

/// A free GPU, with only the facts that the score depends on.
struct Candidate {
    PciAddress gpu;
    /// What this GPU adds to the score of the kept GPUs, without the counts of switches and nodes.
    Score own_score = {};
    /// The PCIe switches above this GPU whose GPUs are all free, as indexes into `GpuSetSearch::chosen_per_group_`.
    std::vector<std::size_t> switches = {};
    /// This GPU's NUMA node if all its GPUs are free, as an index into `GpuSetSearch::chosen_per_group_`.
    std::vector<std::size_t> nodes = {};
    /// The distance from this GPU to each candidate.
    std::vector<Distance> distances = {};
    /// Element N is the sum of the distances from this GPU to the N nearest other candidates.
    std::vector<int> nearest_sums = {};
    /// The last earlier candidate that could replace this one in any set without changing the score.
    std::optional<std::size_t> equivalent = {};
};

void add_distance(Score& score, Distance distance) {
    score.farthest = std::max(score.farthest, distance);
    score.distance += static_cast<int>(distance);
}

/// A branch-and-bound search. It goes through the sets in the order of their addresses, and skips those that cannot
/// beat the best set so far.
class GpuSetSearch {
public:
    GpuSetSearch(const Host& host, const Occupancy& occupancy, const Candidates& candidates, std::size_t count)
        : count_(count), is_chosen_(candidates.size()) {
        std::set<TopologyGroup> partly_taken;
        for (const PciAddress gpu : occupancy.taken) {
            partly_taken.merge(topology_groups(host, host.at(gpu)));
        }
        for (const auto& [gpu, capability_rank] : candidates) {
            add_candidate(host, occupancy, host.at(gpu), partly_taken).own_score.capability_rank = capability_rank;
        }
        for (std::size_t at = 0; at < candidates_.size(); ++at) {
            compute_distances(host, at);
        }
    }

    RankedSet run(const Score& kept_score) {
        extend(0, kept_score);
        return best_.value();
    }

private:
    /// A PCIe switch, by its address, or a NUMA node, by its number.
    using TopologyGroup = std::variant<PciAddress, std::uint32_t>;

    static std::set<TopologyGroup> topology_groups(const Host& host, const PciDevice& gpu) {
        const std::vector<PciAddress> switches = switches_above(gpu);
        std::set<TopologyGroup> groups(switches.begin(), switches.end());
        if (const auto node = numa_node_of(host, gpu)) {
            groups.insert(*node);
        }
        return groups;
    }

    Candidate& add_candidate(const Host& host, const Occupancy& occupancy, const PciDevice& gpu,
                             const std::set<TopologyGroup>& partly_taken) {
        Candidate& candidate = candidates_.emplace_back(Candidate{gpu.address});
        for (const PciAddress other : occupancy.kept) {
            add_distance(candidate.own_score, distance_between(gpu, host.at(other)));
        }
        for (const PciAddress other : occupancy.running) {
            candidate.own_score.closeness_to_running +=
                static_cast<int>(Distance::system) - static_cast<int>(distance_between(gpu, host.at(other)));
        }
        for (const TopologyGroup& group : topology_groups(host, gpu)) {
            if (!partly_taken.contains(group)) {
                const std::size_t index = group_indexes_.try_emplace(group, group_indexes_.size()).first->second;
                (std::holds_alternative<PciAddress>(group) ? candidate.switches : candidate.nodes).push_back(index);
            }
        }
        chosen_per_group_.resize(group_indexes_.size());
        return candidate;
    }

    void compute_distances(const Host& host, std::size_t at) {
        Candidate& candidate = candidates_[at];
        for (const Candidate& other : candidates_) {
            candidate.distances.push_back(distance_between(host.at(candidate.gpu), host.at(other.gpu)));
            candidate.nearest_sums.push_back(static_cast<int>(candidate.distances.back()));
        }
        std::ranges::sort(candidate.nearest_sums); // The first distance is the 0 to the GPU itself.
        std::partial_sum(candidate.nearest_sums.begin(), candidate.nearest_sums.end(), candidate.nearest_sums.begin());
        for (std::size_t earlier = 0; earlier < at; ++earlier) {
            candidate.equivalent = are_equivalent(earlier, at) ? earlier : candidate.equivalent;
        }
    }

    [[nodiscard]] bool are_equivalent(std::size_t first, std::size_t second) const {
        const Candidate& a = candidates_[first];
        const Candidate& b = candidates_[second];
        std::vector<Distance> swapped = b.distances;
        std::swap(swapped[first], swapped[second]);
        return a.own_score == b.own_score && a.switches == b.switches && a.nodes == b.nodes && a.distances == swapped;
    }

    /// Returns `score` after adding a candidate to the chosen GPUs, without the counts of switches and nodes.
    [[nodiscard]] Score score_with(Score score, const Candidate& candidate) const {
        score.farthest = std::max(score.farthest, candidate.own_score.farthest);
        score.distance += candidate.own_score.distance;
        score.capability_rank += candidate.own_score.capability_rank;
        score.closeness_to_running += candidate.own_score.closeness_to_running;
        for (const std::size_t other : chosen_) {
            add_distance(score, candidate.distances[other]);
        }
        return score;
    }

    /// Adds `step` to the count of chosen GPUs in each group. Returns how many of the groups had no chosen GPU before.
    int adjust_group_counts(const std::vector<std::size_t>& groups, int step) {
        int unused = 0;
        for (const std::size_t group : groups) {
            unused += chosen_per_group_[group] == 0 ? 1 : 0;
            chosen_per_group_[group] += step;
        }
        return unused;
    }

    /// Returns whether filling the set with candidates from index `first` on could beat `best`.
    [[nodiscard]] bool can_beat(std::size_t first, Score score, const Score& best) {
        const std::size_t missing = count_ - chosen_.size();
        doubled_distances_.clear();
        for (std::size_t at = first; at < candidates_.size(); ++at) {
            // The distance between two new GPUs is counted from both ends, so all distances are doubled here.
            if (const Score added = score_with({}, candidates_[at]); added.farthest <= best.farthest) {
                doubled_distances_.push_back(2 * added.distance + candidates_[at].nearest_sums[missing - 1]);
            }
        }
        if (doubled_distances_.size() < missing) {
            return false;
        }
        const auto end = doubled_distances_.begin() + static_cast<std::ptrdiff_t>(missing);
        std::nth_element(doubled_distances_.begin(), end - 1, doubled_distances_.end());
        score.distance += std::accumulate(doubled_distances_.begin(), end, 1) / 2;
        return score < best;
    }

    void extend(std::size_t first, const Score& score) { // NOLINT(misc-no-recursion): as deep as the set is large
        if (chosen_.size() == count_) {
            if (!best_ || score < best_->score) {
                best_ = RankedSet{score, {}};
                for (const std::size_t at : chosen_) {
                    best_->gpus.push_back(candidates_[at].gpu);
                }
            }
            return;
        }
        if (best_ && !can_beat(first, score, best_->score)) {
            return;
        }
        for (std::size_t at = first; at + count_ - chosen_.size() <= candidates_.size(); ++at) {
            const Candidate& candidate = candidates_[at];
            if (candidate.equivalent && !is_chosen_[*candidate.equivalent]) {
                continue;
            }
            Score next = score_with(score, candidate);
            next.switches += adjust_group_counts(candidate.switches, 1);
            next.nodes += adjust_group_counts(candidate.nodes, 1);
            chosen_.push_back(at);
            is_chosen_[at] = true;
            extend(at + 1, next);
            is_chosen_[at] = false;
            chosen_.pop_back();
            adjust_group_counts(candidate.switches, -1);
            adjust_group_counts(candidate.nodes, -1);
        }
    }

    std::size_t count_;
    std::vector<Candidate> candidates_;
    std::map<TopologyGroup, std::size_t> group_indexes_;
    /// How many of the chosen GPUs are in each topology group.
    std::vector<int> chosen_per_group_;
    std::vector<std::size_t> chosen_;
    std::vector<bool> is_chosen_;
    std::vector<int> doubled_distances_;
    std::optional<RankedSet> best_;
};

} // namespace

RankedSet best_gpu_set(const Host& host, const Occupancy& occupancy, const Candidates& candidates, std::size_t count) {
    Score kept_score;
    for (std::size_t second = 0; second < occupancy.kept.size(); ++second) {
        for (std::size_t first = 0; first < second; ++first) {
            add_distance(kept_score, distance_between(host.at(occupancy.kept[first]), host.at(occupancy.kept[second])));
        }
    }
    return GpuSetSearch(host, occupancy, candidates, count).run(kept_score);
}

} // namespace gpuvm
