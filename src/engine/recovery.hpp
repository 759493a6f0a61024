#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/engine/store/lock.hpp"
#include "gpuvm/plan/recovery.hpp"

namespace gpuvm {

/// Finishes or undoes the work in a journal, and removes it. Without the lock, only plans that.
/// The result's findings are warnings, and say what was done. Throws with exit 6 if the journal has to stay.
[[nodiscard]] Plan recover_journal(const Journal& journal, const Sources& sources, const virt::Connection& connection,
                                   const std::optional<HostLock>& lock);

/// `work-interrupted`
[[nodiscard]] Finding unsettled(const Journal& journal);

} // namespace gpuvm
