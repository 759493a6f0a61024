#include "gpuvm/plan/select/choice.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "plan/checks/fitness.hpp"
#include "plan/drivers.hpp"
#include "plan/select/boards.hpp"
#include "plan/select/ranking.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// From the best to the worst.
enum class Standing {
    free,
    /// Free, but it failed its last `verify`, and would likely fail the next job too.
    doubtful,
    /// A job has it, or one that came earlier waits for it.
    queued,
    /// A domain or a process has it.
    busy,
    /// No waiting helps.
    unfit,
};

struct Assessment {
    Standing standing = Standing::free;
    /// Follows the card's name.
    std::string why = {};
};

using Gpus = std::vector<PciAddress>;

const Lease* earlier_waiter(const Leases& leases, std::optional<std::uint64_t> ticket, PciAddress gpu) {
    const auto found = std::ranges::find_if(leases, [&](const Lease& lease) {
        return lease.alive && (!ticket || lease.ticket < *ticket) && has(lease.awaited, gpu);
    });
    return found != leases.end() ? &*found : nullptr;
}

std::optional<Assessment> by_claims(const World& world, const Card& card) {
    if (const Lease* lease = world.lease_on(card.gpu)) {
        const bool will_end = lease->alive || lease->kept_until;
        return Assessment{will_end ? Standing::queued : Standing::busy, "belongs to " + lease->id.name()};
    }
    for (const PciAddress function : card.functions) {
        if (const auto claim = world.claims.find(function); claim != world.claims.end()) {
            return Assessment{Standing::busy, fmt::format("belongs to domain '{}'", claim->second.domain)};
        }
    }
    return std::nullopt;
}

/// All that can be said without its usage and condition.
std::optional<Assessment> by_records(const World& world, const GpuRequest& wanted, const Card& card) {
    const PciDevice& gpu = world.host.at(card.gpu);
    if (const auto lack = wanted.lack_of(gpu, capabilities_of(gpu, world.measurements))) {
        return Assessment{Standing::unfit, *lack};
    }
    if (record_of(world.quarantines, gpu) != nullptr) {
        return Assessment{Standing::unfit, "is in quarantine"};
    }
    return by_claims(world, card);
}

/// By what `attach` would say to it.
Assessment by_checks(const World& world, const ChoiceRequest& chooser, const Card& card) {
    Plan plan{.findings = check_fitness(world.host, card.functions, chooser.present)};
    plan_to_vfio(world, card.functions, plan);
    apply_force(plan.findings, chooser.forced);
    if (const Finding* worst = worst_error(plan.findings)) {
        return {worst->code.exit == Exit::busy ? Standing::busy : Standing::unfit,
                fmt::format("would be refused with {}", worst->code.name)};
    }
    if (const Lease* waiter = earlier_waiter(world.leases, chooser.ticket, card.gpu)) {
        return {Standing::queued, fmt::format("is left to {}, which came first", waiter->id.name())};
    }
    if (const Measurement* last = record_of(world.measurements, world.host.at(card.gpu));
        last != nullptr && !last->passed()) {
        return {Standing::doubtful,
                "failed " + last->failures.front().str() + " in a verify, and is chosen only when no others will do"};
    }
    return {};
}

std::vector<Card> cards_in_question(const Host& host, const ChoiceRequest& chooser) {
    std::vector<Card> cards = host.cards();
    std::erase_if(cards, [&](const Card& card) {
        return has(chooser.present, card.gpu) || !chooser.wanted.covers(card, host.at(card.gpu));
    });
    return cards;
}

Gpus kept_gpus(const Host& host, const ChoiceRequest& chooser) {
    Gpus kept;
    for (const Card& card : host.cards()) {
        if (has(chooser.present, card.gpu)) {
            kept.push_back(card.gpu);
        }
    }
    return kept;
}

std::string gpus_text(std::size_t count) {
    return fmt::format("{} GPU{}", count, count == 1 ? "" : "s");
}

std::string_view closeness(Distance farthest) {
    constexpr std::array<std::string_view, 6> phrases{"",
                                                      "share a PCIe switch",
                                                      "share a tree of PCIe switches",
                                                      "share a root complex",
                                                      "share a NUMA node",
                                                      "span NUMA nodes"};
    return phrases.at(static_cast<std::size_t>(farthest));
}

class Choosing {
public:
    Choosing(const World& world, const ChoiceRequest& chooser, Gpus kept)
        : world_(world), wanted_(chooser.wanted), occupancy_{std::move(kept)},
          missing_(wanted_.count - occupancy_.kept.size()) {
        for (const Card& card : cards_in_question(world.host, chooser)) {
            const auto known = by_records(world, wanted_, card);
            assessments_[card.gpu] = known ? *known : by_checks(world, chooser, card);
        }
        occupancy_.taken.insert(occupancy_.kept.begin(), occupancy_.kept.end());
        for (const Card& card : world.host.cards()) {
            const std::vector<Claim> claims = world.claims_on(card.gpu);
            if (!claims.empty() || record_of(world.quarantines, world.host.at(card.gpu)) != nullptr) {
                occupancy_.taken.insert(card.gpu);
            }
            if (!has(occupancy_.kept, card.gpu) &&
                (world.lease_on(card.gpu) != nullptr || std::ranges::any_of(claims, &Claim::live))) {
                occupancy_.running.insert(card.gpu);
            }
        }
    }

    [[nodiscard]] Choice run() const {
        std::optional<RankedSet> best;
        const std::vector<Gpus> sound = families_at(Standing::free);
        for (const Gpus& family : sound.empty() ? families_at(Standing::doubtful) : sound) {
            RankedSet set = best_set(world_.host, occupancy_, candidates_of(family), missing_);
            best = !best || set.beats(*best) ? std::move(set) : best;
        }
        Choice choice;
        for (const Gpus& family : families_at(Standing::queued)) {
            choice.awaited.insert(choice.awaited.end(), family.begin(), family.end());
        }
        if (!best) {
            choice.refusal = refusal();
            return choice;
        }
        choice.gpus = occupancy_.kept;
        choice.gpus.insert(choice.gpus.end(), best->gpus.begin(), best->gpus.end());
        choice.reasons = passed_over();
        choice.reasons.insert(choice.reasons.begin(), explain(*best));
        return choice;
    }

private:
    [[nodiscard]] Gpus gpus_at(Standing worst) const {
        Gpus gpus;
        for (const auto& [gpu, assessment] : assessments_) {
            if (assessment.standing <= worst) {
                gpus.push_back(gpu);
            }
        }
        return gpus;
    }

    /// Without the kept cards. Only those that are large enough.
    [[nodiscard]] std::vector<Gpus> families_at(Standing worst) const {
        Gpus gpus = gpus_at(worst);
        gpus.insert(gpus.end(), occupancy_.kept.begin(), occupancy_.kept.end());
        std::vector<Gpus> families = families_among(world_.host, gpus, wanted_.count, wanted_.p2p);
        std::erase_if(families, [&](Gpus& family) {
            const auto kept = std::erase_if(family, [&](PciAddress gpu) { return has(occupancy_.kept, gpu); });
            return kept < occupancy_.kept.size() || family.size() < missing_;
        });
        return families;
    }

    [[nodiscard]] Candidates candidates_of(const Gpus& family) const {
        // Memory comes first, since an A10 has a higher compute capability than an A100.
        using Kind = std::pair<std::int64_t, protocol::Version>;
        std::map<PciAddress, Kind> kind_of_gpu;
        std::set<Kind> kinds;
        for (const auto& [gpu, assessment] : assessments_) {
            const PciDevice& device = world_.host.at(gpu);
            // By the label where there is one, or a verified card would differ from its twins.
            const protocol::CudaDevice listed = capabilities_of(device, {}).cuda;
            const protocol::CudaDevice known = capabilities_of(device, world_.measurements).cuda;
            const std::int64_t bytes = listed.memory_bytes != 0 ? listed.memory_bytes : known.memory_bytes;
            kinds.insert(kind_of_gpu[gpu] = {bytes / 1'000'000'000, known.capability});
        }
        Candidates candidates;
        for (const PciAddress gpu : family) {
            candidates[gpu] = static_cast<int>(std::distance(kinds.begin(), kinds.find(kind_of_gpu.at(gpu))));
        }
        return candidates;
    }

    /// A line for each reason, with all the cards that it holds for.
    [[nodiscard]] std::vector<std::string> passed_over() const {
        std::map<std::string, Gpus> by_reason;
        for (const auto& [gpu, assessment] : assessments_) {
            if (assessment.standing != Standing::free) {
                by_reason[assessment.why].push_back(gpu);
            }
        }
        for (const PciAddress listed : wanted_.pool ? wanted_.pool->cards : Gpus()) {
            if (!world_.host.card_with(listed)) {
                by_reason["is in the pool, but is no GPU of this host"].push_back(listed);
            }
        }
        std::vector<std::string> lines;
        lines.reserve(by_reason.size());
        for (const auto& [why, gpus] : by_reason) {
            lines.push_back(fmt::format("{}{} {}", gpus.size() > 1 ? "each of " : "", join(gpus), why));
        }
        std::ranges::sort(lines);
        return lines;
    }

    [[nodiscard]] std::string explain(const RankedSet& set) const {
        const Score& score = set.score;
        std::string text =
            fmt::format("of {} free, the choice is {}", gpus_text(gpus_at(Standing::doubtful).size()), join(set.gpus));
        if (score.farthest != Distance::same) {
            text += fmt::format("; the {} {} ({}), and no others are closer", wanted_.count, closeness(score.farthest),
                                name_of(score.farthest));
        }
        return text +
               fmt::format("; among equals it is the least capable, takes from the fewest free switches ({}) and "
                           "nodes ({}), and has the least load nearby ({})",
                           score.switches, score.nodes, score.load);
    }

    [[nodiscard]] Finding refusal() const {
        const std::string asked = gpus_text(wanted_.count);
        const std::string where = wanted_.pool ? fmt::format("pool '{}'", wanted_.pool->name) : "the host";
        const std::string why = join(passed_over(), "; ");
        if (!families_at(Standing::busy).empty()) {
            return {codes::none_free, fmt::format("{} has no set of {} free", where, asked), why,
                    "pass a longer --wait, such as --wait 1h; 'gpuvm list' shows who has the cards"};
        }
        const Gpus suitable = gpus_at(Standing::busy);
        if (const auto sizes = board_sizes(world_.host, suitable);
            suitable.size() >= missing_ && !sizes.empty() && !has(sizes, wanted_.count)) {
            return {codes::size_unsupported, fmt::format("an NVSwitch board cannot give {}", asked),
                    fmt::format("NVIDIA passes through these numbers of its GPUs: {}", fmt::join(sizes, ", ")),
                    "ask for one of those"};
        }
        const bool is_apart = suitable.size() >= missing_;
        return {codes::too_few_gpus,
                fmt::format("{} cannot give {}{}", where, asked, is_apart ? " that work together" : ""),
                is_apart ? "a set stays on one board, and with p2p has one model and one NUMA node"
                         : fmt::format("it has {} that would do{}{}", suitable.size() + occupancy_.kept.size(),
                                       why.empty() ? "" : "; ", why),
                "ask for less, or see 'gpuvm doctor' for cards that would be refused; a --pool may have any vendor's"};
    }

    const World& world_;
    const GpuRequest& wanted_;
    Occupancy occupancy_;
    std::size_t missing_;
    std::map<PciAddress, Assessment> assessments_;
};

} // namespace

std::vector<PciAddress> functions_to_examine(const World& world, const ChoiceRequest& chooser) {
    std::vector<PciAddress> functions;
    for (const Card& card : cards_in_question(world.host, chooser)) {
        if (!by_records(world, chooser.wanted, card)) {
            functions.insert(functions.end(), card.functions.begin(), card.functions.end());
        }
    }
    return functions;
}

Choice choose(const World& world, const ChoiceRequest& chooser) {
    Gpus kept = kept_gpus(world.host, chooser);
    if (kept.size() >= chooser.wanted.count) {
        return {kept, {fmt::format("the domain has {} without choosing", gpus_text(kept.size()))}};
    }
    return Choosing(world, chooser, std::move(kept)).run();
}

bool wants_cliques(const GpuRequest& wanted, const Selection& selection) {
    return wanted.p2p && selection.cards.size() > 1 && selection.switches.empty();
}

} // namespace gpuvm
