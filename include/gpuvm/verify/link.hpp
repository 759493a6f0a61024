#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

/// What is known of a GPU's link besides NVML's word in the metrics.
struct LinkFacts {
    /// As the host sees it.
    std::optional<Link> host = {};
    /// The lanes of a real port above the card.
    std::optional<int> slot_width = {};
};

/// Holds the rates of `host-transfer` against the link. Without `judge_rates` it only adds the link's figures.
void judge_link(CheckResult& check, const LinkFacts& facts, bool judge_rates);

} // namespace gpuvm
