#pragma once

#include "gpuvm/engine/change.hpp"
#include "gpuvm/engine/queue/queue_entry.hpp"

namespace gpuvm {

/// A job's place in the queue, and then its hold on cards. For as long as --wait allows, it also waits for what passes
/// by itself: a restart of libvirt, another job's slow start, memory or space that other jobs have, and a template that
/// is running.
class CardReservation {
public:
    CardReservation(ChangeOptions options, const GpuRequest& request, const std::string& template_name);

    void connect();
    /// A job may outlast libvirt's daemon.
    void reconnect_if_lost();
    [[nodiscard]] const virt::Connection& connection() const { return options_.connection.value(); }
    [[nodiscard]] const Sources& sources() const { return options_.sources; }
    [[nodiscard]] OwnLease& lease() { return queue_entry_.lease(); }

    /// `check` throws if the job could not start even with cards. It is called before the job queues, and again once
    /// the job has its cards.
    [[nodiscard]] ChangeReport wait_for_cards(const std::function<void()>& check);
    /// Attaches the cards to the job's domain, and starts it.
    [[nodiscard]] ChangeReport start(const Selectors& cards, const AttachOptions& options);
    /// Once its domain has gone. With `requeues` it keeps its place in the queue, and else its lease ends.
    [[nodiscard]] Findings release(bool requeues);

private:
    ChangeReport retry_while_busy(const std::function<ChangeReport()>& change);
    void pause_after(const Finding& obstacle, Clock::time_point end);
    [[nodiscard]] bool is_temporary(const Error& error) const;
    [[nodiscard]] bool are_other_jobs_running() const;
    void hold_back_later_jobs(const std::vector<PciAddress>& gpus);

    ChangeOptions options_;
    QueueEntry queue_entry_;
    /// What is left of --wait.
    Duration wait_left_;
    std::vector<PciAddress> host_gpus_;
};

} // namespace gpuvm
