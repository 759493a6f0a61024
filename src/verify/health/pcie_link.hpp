#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

/// What is known of a GPU's link besides NVML's word in the metrics.
struct LinkFacts {
    /// As the host sees it.
    std::optional<Link> host = {};
    /// The most that a real port above the card can do.
    std::optional<int> slot_width = {};
    std::optional<double> slot_speed_gt_s = {};
    PciId id = {};
    /// The guest has the card's audio function too, so QEMU resets the card's whole bus at each start.
    bool has_other_functions = false;
    /// The lanes that this card had in this slot when gpuvm last saw it under load.
    std::optional<int> earlier_lanes = {};
};

/// Holds `host-transfer` against the link. Without `compares_rates`, slow copies are no finding.
void judge_link(CheckResult& check, const LinkFacts& link, bool compares_rates);

/// In GT/s. Empty for a number that is no PCIe generation.
[[nodiscard]] std::optional<double> speed_of_generation(std::optional<double> generation);

} // namespace gpuvm
