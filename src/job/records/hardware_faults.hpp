#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/model/records.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Finds faults of a card's own hardware, which would also show with any other guest, PCIe link or peer.
namespace gpuvm {

/// Returns a quarantine for each card in which the verdict finds a hardware fault. The caller sets `since` and `job`.
[[nodiscard]] std::vector<Quarantine> find_hardware_faults(const Host& host, const Verdict& verdict);

/// Returns only the results that show a broken card, from a health check after a failed command. The other results are
/// not trusted, since the command may have broken the guest's driver in any way.
[[nodiscard]] Verdict only_broken_cards(const Verdict& health);

/// Returns the findings of a health check after a failed command as warnings, without those that are in `earlier`.
[[nodiscard]] Findings findings_after_command(const Verdict& health, const Findings& earlier);

} // namespace gpuvm
