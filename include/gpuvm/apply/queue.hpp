#pragma once

#include "gpuvm/apply/leases.hpp"
#include "gpuvm/apply/transaction.hpp"
#include "gpuvm/plan/choice.hpp"

namespace gpuvm {

/// A command that chooses its cards, over all its attempts. With --wait, it has a place in the queue from the first
/// time that none are free.
class Applicant {
public:
    Applicant(const ChangeOptions& options, Wanted wanted, const std::string& domain);

    /// Throws the last refusal again while leases alone show that it still holds. That takes no lock, and spares the
    /// host a whole attempt by everybody who waits.
    void require_turn();

    /// Throws the refusal. `present` is as for a Chooser.
    [[nodiscard]] Choice choose(Transaction& change, const std::vector<PciAddress>& present);

    /// Makes its lease one on these devices.
    void hold(const Selection& selection);

    [[nodiscard]] OwnLease& lease() { return lease_; }

private:
    const ChangeOptions& options_;
    Wanted wanted_;
    OwnLease lease_;
    std::optional<Finding> refusal_;
    Clock::time_point refused_at_;
};

} // namespace gpuvm
