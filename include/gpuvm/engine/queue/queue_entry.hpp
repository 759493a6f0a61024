#pragma once

#include "gpuvm/engine/store/leases.hpp"
#include "gpuvm/engine/transaction.hpp"
#include "gpuvm/plan/select/queue.hpp"

namespace gpuvm {

/// A command that chooses its cards, over all its attempts. With --wait, it has a place in the queue from the first
/// time that none are free.
class QueueEntry {
public:
    QueueEntry(const ChangeOptions& options, GpuRequest wanted, const std::string& domain);

    /// After a refusal: sleeps until another attempt may succeed, and at most until `end`. It takes no lock, and mostly
    /// reads one other lease, so a long queue costs the host little.
    void wait_for_turn(Clock::time_point end);
    /// Sleeps in the same way for a job whose template cannot be used yet. That job holds back no cards, and keeps its
    /// order among the jobs that wait for the same template.
    void wait_for_template(const Finding& obstacle, Clock::time_point end);
    /// `tell` gets a line whenever the command has taken a place in the queue, or has moved up to its head.
    void on_queued(std::function<void(const std::string&)> tell) { tell_ = std::move(tell); }

    /// Throws the refusal. `present` is as for a ChoiceRequest.
    [[nodiscard]] Choice choose(Transaction& change, const std::vector<PciAddress>& present);

    /// Makes its lease one on these devices.
    void hold(const Selection& selection);

    [[nodiscard]] OwnLease& lease() { return lease_; }

private:
    [[nodiscard]] Duration time_between_attempts(const QueuePosition& place) const;
    void announce(const QueuePosition& place);

    const ChangeOptions& options_;
    GpuRequest wanted_;
    OwnLease lease_;
    std::optional<Finding> refusal_;
    Clock::time_point arrived_ = Clock::now();
    std::function<void(const std::string&)> tell_;
    /// Whether it was at the head of the queue when `tell_` was last called.
    std::optional<bool> told_as_first_;
};

} // namespace gpuvm
