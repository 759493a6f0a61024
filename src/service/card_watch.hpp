#pragma once

#include "gpuvm/channel/ledger.hpp"
#include "service/memory_guard.hpp"
#include "service/nvml.hpp"

#include <map>

namespace gpuvm::service {

/// Follows what the workers of one share hold of one of its cards, and keeps that card's part of the ledger.
class CardWatch {
public:
    /// `index` is the card's place in the share.
    CardWatch(channel::Ledger& ledger, std::size_t index) : ledger_(&ledger), index_(index) {}

    [[nodiscard]] std::uint64_t limit_bytes() const { return guard_.limit(); }
    void set_limit(std::uint64_t bytes, Clock::time_point now) { guard_.set_limit(bytes, now); }
    /// Returns what all workers had at the last measurement, or what one of them had.
    [[nodiscard]] std::uint64_t used_bytes() const;
    [[nodiscard]] std::uint64_t used_bytes(std::size_t slot) const;
    /// Returns whether the share may have no new worker on this card now.
    [[nodiscard]] bool is_greedy(Clock::time_point now) const;
    /// Returns whether workers have been on the card for too long without a measurement.
    [[nodiscard]] bool is_blind(Clock::time_point now) const;

    /// Only a worker that can see the card is added. The calls that take a slot ignore every other worker.
    void add(std::size_t slot, pid_t pid, Clock::time_point now);
    [[nodiscard]] bool has(std::size_t slot) const { return holders_.contains(slot); }
    void note_kill(std::size_t slot);
    void remove(std::size_t slot);

    /// Notes that a worker wants a measurement. The watch owes it one until a measurement that began later has ended.
    void note_request(std::size_t slot);
    [[nodiscard]] bool owes(std::size_t slot) const;
    /// Returns whether NVML listed the worker at the last measurement.
    [[nodiscard]] bool is_listed(std::size_t slot) const;

    /// Returns whether a worker has asked for a measurement and may have one, or the next sample is due.
    [[nodiscard]] bool wants_measurement(Clock::time_point now);
    /// Call this just before NVML is asked.
    void begin_measurement(Clock::time_point now);
    /// Takes NVML's answer, and returns the slots of the workers that must end.
    [[nodiscard]] std::vector<std::size_t> end_measurement(const std::vector<ProcessUse>& uses, Clock::time_point now);

private:
    enum class Request { none, waiting, being_measured };

    struct Holder {
        pid_t pid;
        bool is_killed = false;
        bool is_listed = false;
        Request request = Request::none;
        /// The tally's `finished_bytes` just before the present measurement.
        std::optional<std::int64_t> finished_before = {};
        std::uint64_t used_bytes = 0;
    };

    [[nodiscard]] channel::Tally& tally(std::size_t slot) const {
        return ledger_->accounts.at(slot).tallies.at(index_);
    }

    channel::Ledger* ledger_;
    std::size_t index_;
    MemoryGuard guard_;
    std::map<std::size_t, Holder> holders_;
    Clock::time_point measurement_begun_;
    Clock::time_point measurement_ended_;
    RateLimit requests_{Duration(1), 1000};
};

} // namespace gpuvm::service
