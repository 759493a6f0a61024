#pragma once

#include "gpuvm/verify/baseline.hpp"
#include "gpuvm/verify/requirements.hpp"

/// The options of a `verify` run that decide what is checked, and what counts as a pass.
namespace gpuvm {

/// A card's link when gpuvm last saw it under load.
struct EarlierLink {
    /// The card's UUID, or an empty string if it is not known.
    std::string uuid;
    int lanes = 0;
};

/// The share that the host has given a domain.
struct ExpectedShare {
    std::vector<PciAddress> gpus;
    /// The limit on each card.
    std::optional<std::uint64_t> memory_bytes;
    /// The share is in the stored definition, but the running guest does not have its device yet.
    bool awaits_restart = false;
};

/// The checks to run, and what to compare their results with.
struct Criteria {
    protocol::Suite suite = {};
    /// The checks that `--skip` left out. Each gets a row that says so.
    std::set<protocol::Check> skipped = {};
    std::vector<Requirement> requirements = {};
    std::optional<Baseline> baseline = {};
    /// With `--force link-degraded`, a PCIe link that is too narrow or too slow is only a warning.
    bool allow_degraded_link = false;
    /// The checks that were asked for by name, or by the level `stress`. If another process keeps such a check from
    /// running, the check fails and is not just skipped.
    std::set<protocol::Check> demanded = {};
    /// The link that each card had at an earlier run, by the card's address on this host.
    std::map<PciAddress, EarlierLink> earlier_links = {};
    /// `verify_domain` reads this from the definition of a domain that has a share.
    std::optional<ExpectedShare> share = {};
};

} // namespace gpuvm
