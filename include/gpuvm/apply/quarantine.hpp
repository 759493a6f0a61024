#pragma once

#include "gpuvm/apply/observe.hpp"
#include "gpuvm/plan/selection.hpp"

/// The `quarantine` command.
namespace gpuvm {

struct QuarantineReport {
    Host host;
    /// As they are afterwards.
    Quarantines quarantines;
    bool changed = false;
};

[[nodiscard]] QuarantineReport list_quarantines(const Sources& sources);
/// A card that is there already keeps its reason and its evidence.
[[nodiscard]] QuarantineReport add_quarantines(const Sources& sources, const std::vector<Selector>& gpus,
                                               const std::string& reason);
/// Also for a card that has left the host.
[[nodiscard]] QuarantineReport clear_quarantines(const Sources& sources, const std::vector<Selector>& gpus);

} // namespace gpuvm
