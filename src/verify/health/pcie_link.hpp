#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Judges a GPU's PCIe link from the results of `host-transfer`.
namespace gpuvm {

/// What is known about a GPU's link, apart from NVML's readings in the metrics.
struct LinkFacts {
    /// The link as the host sees it.
    std::optional<Link> host = {};
    /// The maximum lanes of the physical port above the card. `slot_speed_gt_s` is that port's maximum speed.
    std::optional<int> slot_width = {};
    std::optional<double> slot_speed_gt_s = {};
    PciId id = {};
    /// The guest has the card's audio function too, so QEMU resets the card's whole bus at each start.
    bool has_other_functions = false;
    /// The lanes that this card had in this slot when gpuvm last saw it under load.
    std::optional<int> earlier_lanes = {};
};

/// Compares a `host-transfer` row with what the link should do. Without `compares_rates`, slow copies give no finding.
void judge_link(CheckResult& check, const LinkFacts& link, bool compares_rates);

/// Returns the GT/s of a PCIe generation, or nothing if there is no such generation.
[[nodiscard]] std::optional<double> speed_of_generation(std::optional<double> generation);

} // namespace gpuvm
