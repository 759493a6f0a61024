#pragma once

#include "gpuvm/engine/observe/observe.hpp"

/// Ends a job's guest without harm to its cards. Some cards, such as the RTX 5090, are reported to need a power cycle
/// after a reset that comes while a driver has them.
namespace gpuvm {

/// If a driver in the guest still has one of the job's GPUs, asks the guest to shut down, and waits a little for the
/// driver to let go.
void let_drivers_go(const virt::Domain& guest, const Lease& lease);

/// Once the guest has ended: sets aside those of the job's GPUs that no longer answer, unless they are in quarantine
/// already. Returns the new quarantines.
[[nodiscard]] std::vector<Quarantine> quarantine_dead_cards(const Sources& sources, const Lease& lease);

} // namespace gpuvm
