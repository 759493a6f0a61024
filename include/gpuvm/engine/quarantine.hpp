#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/plan/select/selection.hpp"

/// Setting cards aside, by a job or by the `quarantine` command.
namespace gpuvm {

struct QuarantineReport {
    Host host;
    /// As they are afterwards.
    Quarantines quarantines;
    bool changed = false;
};

/// These two store the change, and tell the system journal.
void impose_quarantine(const Path& state_dir, const Quarantine& quarantine);
void lift_quarantine(const Path& state_dir, PciAddress gpu);

/// One for each of these cards that no longer answers the host. Needs their condition. Their time and job are blank.
[[nodiscard]] std::vector<Quarantine> dead_cards(const Host& host, const std::vector<PciAddress>& gpus);
/// For the command that has imposed it.
[[nodiscard]] Finding warning_of(const Quarantine& quarantine);

[[nodiscard]] QuarantineReport list_quarantines(const Sources& sources);
/// A card that is there already keeps its reason and its evidence.
[[nodiscard]] QuarantineReport add_quarantines(const Sources& sources, const std::vector<Selector>& gpus,
                                               const std::string& reason);
/// Also for a card that has left the host.
[[nodiscard]] QuarantineReport clear_quarantines(const Sources& sources, const std::vector<Selector>& gpus);

} // namespace gpuvm
