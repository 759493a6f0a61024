#pragma once

#include "gpuvm/engine/transaction.hpp"

/// Keeps the hosts that lend their cards in step with this host's records. This host's record decides.
namespace gpuvm {

/// Ends each share on another host whose record here has gone, and restores the terms of one whose change was not
/// finished. With `uuid`, only that domain's share counts. A failure is a warning, and the next call tries again. The
/// caller must not hold the host's lock.
[[nodiscard]] Cleanup settle_loans(const ChangeOptions& options, const std::optional<std::string>& uuid = {});
/// Calls `settle_loans`, and adds what it has done to the report.
[[nodiscard]] ChangeReport with_loans_settled(ChangeReport report, const ChangeOptions& options,
                                              const std::optional<std::string>& uuid = {});

/// Returns a warning for each share that `settle_loans` has yet to end or to restore.
[[nodiscard]] Findings check_loans(const Path& state_dir);

/// Returns the cards of the host with this libvirt URI. Only root can ask.
[[nodiscard]] std::vector<sharing::HostCard> read_lender_cards(const std::string& from);

} // namespace gpuvm
