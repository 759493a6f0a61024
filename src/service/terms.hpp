#pragma once

#include "service/meter.hpp"
#include "service/mps.hpp"

/// Divides the memory of the host's cards among the shares.
namespace gpuvm::service {

/// What the service grants a share.
struct Terms {
    /// The cards in the record's order. No new worker starts on a card that is missing, or with a limit of 0.
    std::vector<std::optional<sharing::HostCard>> cards;
    /// The limit on each card.
    std::uint64_t limit_bytes = 0;
    /// Why the share gets less than its record says.
    std::string fault = {};
    /// The MPS that new workers join, or null.
    std::shared_ptr<Mps> mps = {};

    bool operator==(const Terms&) const = default;
};

/// What a share wants of each of its cards, and what it has now.
struct Demand {
    std::vector<PciAddress> gpus;
    std::uint64_t wanted_bytes = 0;
    std::uint64_t held_bytes = 0;
};

/// Returns the terms for each demand, or nothing while one of its meters has yet to report. A demand is met on all its
/// cards or on none. The earlier demands come first, but no share loses what it has to another.
[[nodiscard]] std::vector<std::optional<Terms>> divide_cards(const std::vector<Demand>& demands,
                                                             const std::map<PciAddress, Meter>& meters);

/// Gives the terms the MPS for their cards, unless one of those cards is missing.
void add_mps(Terms& terms, MpsPool& pool);

} // namespace gpuvm::service
