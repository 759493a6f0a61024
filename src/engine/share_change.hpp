#pragma once

#include "gpuvm/engine/transaction.hpp"
#include "gpuvm/plan/share.hpp"

/// The parts of `share` that `detach` and `lend` need too.
namespace gpuvm {

/// Adds what the planners of a share need to the world. Only a share of this host's cards needs NVML.
void observe_for_share(Transaction& change, bool has_local_cards);

/// Refuses a plan that turns MPS on for cards of this host, if the host lacks its programs. The wait for the service
/// cannot tell, since the service's status does not change before it has read the new record.
[[nodiscard]] Findings check_mps_is_installed(const Plan& plan);

/// Reserves the cards of the plan, and those of the record that it replaces, which an undo would take again.
void reserve_share_cards(const Transaction& change, const Plan& plan, const std::string& uuid);

/// Plans and makes the share of the transaction's domain. For another host's cards, `options` must name them all.
[[nodiscard]] ChangeReport finish_share(Transaction& change, const ShareOptions& options);

/// Returns `report` together with what an earlier transaction of the same command has cleaned up.
[[nodiscard]] ChangeReport after_cleanup(const ChangeReport& cleanup, ChangeReport report);

} // namespace gpuvm
