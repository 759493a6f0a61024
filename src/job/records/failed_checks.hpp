#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/model/records.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Decides which failed checks go on a card's record. A failure stays there until the card passes the same check.
namespace gpuvm {

/// Returns the checks of the verdict that failed on the card at this host address.
[[nodiscard]] std::vector<FailedCheck> failed_checks(const Verdict& verdict, PciAddress card);

/// Returns whether the verdict has a pass of that check on that card, or the check can never run again.
[[nodiscard]] bool is_cleared(const FailedCheck& failure, const Verdict& verdict, const Host& host, PciAddress card);

} // namespace gpuvm
