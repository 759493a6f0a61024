#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/model/records.hpp"
#include "gpuvm/verify/verdict.hpp"

/// A card's failure stays on its record until the card passes the same check.
namespace gpuvm {

/// Those that the verdict holds against the card at that address of the host.
[[nodiscard]] std::vector<FailedCheck> failed_checks(const Verdict& verdict, PciAddress card);

/// Whether the verdict has a pass of that check on that card, or the check can never run again.
[[nodiscard]] bool is_cleared(const FailedCheck& failure, const Verdict& verdict, const Host& host, PciAddress card);

} // namespace gpuvm
