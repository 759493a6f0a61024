#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/plan/select/selection.hpp"

/// Puts cards in quarantine and takes them out of it, for a job or for the `quarantine` command.
namespace gpuvm {

/// What `quarantine add` or `quarantine clear` did with one card.
struct QuarantineOutcome {
    enum class Kind { added, already_in_quarantine, cleared, not_in_quarantine };

    PciAddress gpu;
    Kind kind = Kind::added;
    /// Why the card is or was in quarantine. It is empty for `not_in_quarantine`.
    std::string reason = {};
};

/// The result of the `quarantine` command.
struct QuarantineReport {
    Host host;
    /// The cards that are in quarantine after the command.
    Quarantines quarantines;
    /// One entry for each card that `add` or `clear` was given.
    std::vector<QuarantineOutcome> outcomes = {};

    /// Returns true if a card was added or cleared.
    [[nodiscard]] bool changed() const;
};

/// Stores a card's quarantine, and logs that in the systemd journal.
void impose_quarantine(const Path& state_dir, const Quarantine& quarantine);
/// Removes a card's quarantine, and logs that in the systemd journal.
void lift_quarantine(const Path& state_dir, PciAddress gpu);

/// Returns a quarantine for each of these cards that no longer answers the host. `host` must have the cards'
/// condition. The caller fills in each quarantine's time and job.
[[nodiscard]] std::vector<Quarantine> quarantines_for_dead_cards(const Host& host, const std::vector<PciAddress>& gpus);
/// Returns the warning that a command prints after it has put a card in quarantine.
[[nodiscard]] Finding quarantine_warning(const Quarantine& quarantine);

[[nodiscard]] QuarantineReport list_quarantines(const Sources& sources);
/// Puts the cards in quarantine. A card that is in quarantine already keeps its reason and its evidence.
[[nodiscard]] QuarantineReport add_quarantines(const Sources& sources, const std::vector<Selector>& gpus,
                                               const std::string& reason);
/// Takes the cards out of quarantine. An address may be that of a card which has left the host.
[[nodiscard]] QuarantineReport clear_quarantines(const Sources& sources, const std::vector<Selector>& gpus);

} // namespace gpuvm
