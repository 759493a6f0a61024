#include "plan/select/ranking.hpp"

#include <algorithm>
#include <numeric>
#include <variant>

namespace gpuvm {
namespace {

/// A candidate, reduced to what the score depends on.
struct Entrant {
    PciAddress gpu;
    /// What it adds to a set of the kept cards, apart from switches and nodes.
    Score own = {};
    /// The wholly free switches and the node above it, as places in `Search::touches_`.
    std::vector<std::size_t> switches = {};
    std::vector<std::size_t> nodes = {};
    std::vector<Distance> distances = {};
    /// The sums of its distances to its nearest 0, 1, 2 and more other entrants.
    std::vector<int> nearest = {};
    /// The last earlier entrant that could take its place in any set, at the same score.
    std::optional<std::size_t> twin = {};
};

void reach(Score& score, Distance distance) {
    score.farthest = std::max(score.farthest, distance);
    score.distance += static_cast<int>(distance);
}

/// Goes through the sets in the order of their addresses, and leaves out those that cannot beat the best so far.
class Search {
public:
    Search(const Host& host, const Occupancy& occupancy, const Candidates& candidates, std::size_t count)
        : count_(count), is_chosen_(candidates.size()) {
        std::set<Group> broken;
        for (const PciAddress gpu : occupancy.taken) {
            broken.merge(groups_of(host, host.at(gpu)));
        }
        for (const auto& [gpu, ability] : candidates) {
            enter(host, occupancy, host.at(gpu), broken).own.ability = ability;
        }
        for (std::size_t at = 0; at < entrants_.size(); ++at) {
            measure(host, at);
        }
    }

    RankedSet run(const Score& of_kept) {
        extend(0, of_kept);
        return best_.value();
    }

private:
    using Group = std::variant<PciAddress, std::uint32_t>;

    static std::set<Group> groups_of(const Host& host, const PciDevice& gpu) {
        const std::vector<PciAddress> switches = switches_above(gpu);
        std::set<Group> groups(switches.begin(), switches.end());
        if (const auto node = node_of(host, gpu)) {
            groups.insert(*node);
        }
        return groups;
    }

    Entrant& enter(const Host& host, const Occupancy& occupancy, const PciDevice& gpu, const std::set<Group>& broken) {
        Entrant& entrant = entrants_.emplace_back(Entrant{gpu.address});
        for (const PciAddress other : occupancy.kept) {
            reach(entrant.own, distance_between(gpu, host.at(other)));
        }
        for (const PciAddress other : occupancy.running) {
            entrant.own.load +=
                static_cast<int>(Distance::system) - static_cast<int>(distance_between(gpu, host.at(other)));
        }
        for (const Group& group : groups_of(host, gpu)) {
            if (!broken.contains(group)) {
                const std::size_t place = groups_.try_emplace(group, groups_.size()).first->second;
                (std::holds_alternative<PciAddress>(group) ? entrant.switches : entrant.nodes).push_back(place);
            }
        }
        touches_.resize(groups_.size());
        return entrant;
    }

    void measure(const Host& host, std::size_t at) {
        Entrant& entrant = entrants_[at];
        for (const Entrant& other : entrants_) {
            entrant.distances.push_back(distance_between(host.at(entrant.gpu), host.at(other.gpu)));
            entrant.nearest.push_back(static_cast<int>(entrant.distances.back()));
        }
        std::ranges::sort(entrant.nearest); // The first is the 0 to itself.
        std::partial_sum(entrant.nearest.begin(), entrant.nearest.end(), entrant.nearest.begin());
        for (std::size_t earlier = 0; earlier < at; ++earlier) {
            entrant.twin = are_twins(earlier, at) ? earlier : entrant.twin;
        }
    }

    [[nodiscard]] bool are_twins(std::size_t first, std::size_t second) const {
        const Entrant& a = entrants_[first];
        const Entrant& b = entrants_[second];
        std::vector<Distance> swapped = b.distances;
        std::swap(swapped[first], swapped[second]);
        return a.own == b.own && a.switches == b.switches && a.nodes == b.nodes && a.distances == swapped;
    }

    /// Apart from switches and nodes.
    [[nodiscard]] Score with(Score score, const Entrant& entrant) const {
        score.farthest = std::max(score.farthest, entrant.own.farthest);
        score.distance += entrant.own.distance;
        score.ability += entrant.own.ability;
        score.load += entrant.own.load;
        for (const std::size_t other : chosen_) {
            reach(score, entrant.distances[other]);
        }
        return score;
    }

    /// Returns how many of the groups were untouched.
    int touch(const std::vector<std::size_t>& groups, int step) {
        int untouched = 0;
        for (const std::size_t group : groups) {
            untouched += touches_[group] == 0 ? 1 : 0;
            touches_[group] += step;
        }
        return untouched;
    }

    /// Whether some way to fill the set from `first` on may beat the best.
    [[nodiscard]] bool has_hope(std::size_t first, Score score, const Score& best) {
        const std::size_t missing = count_ - chosen_.size();
        doubled_.clear();
        for (std::size_t at = first; at < entrants_.size(); ++at) {
            // A pair of newcomers is counted from both ends.
            if (const Score added = with({}, entrants_[at]); added.farthest <= best.farthest) {
                doubled_.push_back(2 * added.distance + entrants_[at].nearest[missing - 1]);
            }
        }
        if (doubled_.size() < missing) {
            return false;
        }
        const auto end = doubled_.begin() + static_cast<std::ptrdiff_t>(missing);
        std::nth_element(doubled_.begin(), end - 1, doubled_.end());
        score.distance += std::accumulate(doubled_.begin(), end, 1) / 2;
        return score < best;
    }

    void extend(std::size_t first, const Score& score) { // NOLINT(misc-no-recursion): as deep as the set is large
        if (chosen_.size() == count_) {
            if (!best_ || score < best_->score) {
                best_ = RankedSet{score, {}};
                for (const std::size_t at : chosen_) {
                    best_->gpus.push_back(entrants_[at].gpu);
                }
            }
            return;
        }
        if (best_ && !has_hope(first, score, best_->score)) {
            return;
        }
        for (std::size_t at = first; at + count_ - chosen_.size() <= entrants_.size(); ++at) {
            const Entrant& entrant = entrants_[at];
            if (entrant.twin && !is_chosen_[*entrant.twin]) {
                continue;
            }
            Score next = with(score, entrant);
            next.switches += touch(entrant.switches, 1);
            next.nodes += touch(entrant.nodes, 1);
            chosen_.push_back(at);
            is_chosen_[at] = true;
            extend(at + 1, next);
            is_chosen_[at] = false;
            chosen_.pop_back();
            touch(entrant.switches, -1);
            touch(entrant.nodes, -1);
        }
    }

    std::size_t count_;
    std::vector<Entrant> entrants_;
    std::map<Group, std::size_t> groups_;
    /// How many of the chosen are in each group.
    std::vector<int> touches_;
    std::vector<std::size_t> chosen_;
    std::vector<bool> is_chosen_;
    std::vector<int> doubled_;
    std::optional<RankedSet> best_;
};

} // namespace

RankedSet best_set(const Host& host, const Occupancy& occupancy, const Candidates& candidates, std::size_t count) {
    Score of_kept;
    for (std::size_t second = 0; second < occupancy.kept.size(); ++second) {
        for (std::size_t first = 0; first < second; ++first) {
            reach(of_kept, distance_between(host.at(occupancy.kept[first]), host.at(occupancy.kept[second])));
        }
    }
    return Search(host, occupancy, candidates, count).run(of_kept);
}

} // namespace gpuvm
