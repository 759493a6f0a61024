#include "service/terms.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::service {
namespace {

std::uint64_t kept_bytes(const Demand& demand) {
    return std::min(demand.held_bytes, demand.wanted_bytes);
}

/// Returns why the card cannot meet the demand, or an empty text. `others` is what the other shares have of it.
std::string why_not_met(const Demand& demand, PciAddress gpu, const Meter& meter, std::uint64_t others) {
    if (!meter.card()) {
        return meter.fault();
    }
    const std::uint64_t capacity = sharing::shareable_bytes(*meter.card());
    if (others + demand.wanted_bytes <= capacity) {
        return "";
    }
    return fmt::format("a share of {} does not fit on the card {}, which has {} left for it; make this share or "
                       "another one smaller",
                       format_bytes(demand.wanted_bytes), gpu.str(),
                       format_bytes(capacity - std::min(capacity, others)));
}

} // namespace

std::vector<std::optional<Terms>> divide_cards(const std::vector<Demand>& demands,
                                               const std::map<PciAddress, Meter>& meters) {
    std::map<PciAddress, std::uint64_t> granted;
    for (const Demand& demand : demands) {
        for (const PciAddress gpu : demand.gpus) {
            granted[gpu] += kept_bytes(demand);
        }
    }
    std::vector<std::optional<Terms>> all;
    for (const Demand& demand : demands) {
        Terms terms{{}, kept_bytes(demand)};
        bool is_known = true;
        for (const PciAddress gpu : demand.gpus) {
            const Meter& meter = meters.at(gpu);
            is_known = is_known && (meter.card() || !meter.fault().empty());
            terms.cards.push_back(meter.card());
            if (terms.fault.empty()) {
                terms.fault = why_not_met(demand, gpu, meter, granted[gpu] - kept_bytes(demand));
            }
        }
        // A share that waits for a slow meter keeps its place on its other cards.
        if (terms.fault.empty()) {
            terms.limit_bytes = demand.wanted_bytes;
            for (const PciAddress gpu : demand.gpus) {
                granted[gpu] += demand.wanted_bytes - kept_bytes(demand);
            }
        }
        all.push_back(is_known ? std::optional(std::move(terms)) : std::nullopt);
    }
    return all;
}

void add_mps(Terms& terms, MpsPool& pool) {
    std::vector<sharing::HostCard> cards;
    for (const auto& card : terms.cards) {
        if (!card) {
            return;
        }
        cards.push_back(*card);
    }
    terms.mps = pool.for_cards(cards);
    terms.fault = terms.fault.empty() ? terms.mps->fault() : terms.fault;
}

} // namespace gpuvm::service
