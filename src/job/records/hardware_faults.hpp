#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/model/records.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Faults that are a card's own, and that no other guest, link or peer would cure.
namespace gpuvm {

/// One for each card that the verdict finds such a fault in. Their time and job are blank.
[[nodiscard]] std::vector<Quarantine> find_hardware_faults(const Host& host, const Verdict& verdict);

/// Of the health that was read after a failed command: the rows that show a broken card, and nothing else. The command
/// may have broken the guest's driver in any way.
[[nodiscard]] Verdict only_broken_cards(const Verdict& health);

/// Its warnings for the job, which already has the `earlier` ones.
[[nodiscard]] Findings findings_after_command(const Verdict& health, const Findings& earlier);

} // namespace gpuvm
