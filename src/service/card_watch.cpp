#include "service/card_watch.hpp"

#include "service/meter.hpp"

namespace gpuvm::service {
namespace {

constexpr Duration awake_sample_interval = MemoryGuard::grace;
constexpr Duration parked_sample_interval{1000};

/// Returns nothing if NVML does not list the process.
std::optional<std::uint64_t> bytes_of(pid_t pid, const std::vector<ProcessUse>& uses) {
    std::optional<std::uint64_t> bytes;
    for (const ProcessUse& use : uses) {
        if (use.pid == static_cast<std::uint64_t>(pid)) {
            bytes = bytes.value_or(0) + use.bytes;
        }
    }
    return bytes;
}

} // namespace

std::uint64_t CardWatch::used_bytes() const {
    std::uint64_t sum = 0;
    for (const auto& entry : holders_) {
        sum += entry.second.used_bytes;
    }
    return sum;
}

std::uint64_t CardWatch::used_bytes(std::size_t slot) const {
    return holders_.contains(slot) ? holders_.at(slot).used_bytes : 0;
}

bool CardWatch::is_greedy(Clock::time_point now) const {
    return (!holders_.empty() && guard_.is_over()) || guard_.is_barred(now);
}

bool CardWatch::is_blind(Clock::time_point now) const {
    return !holders_.empty() && now - measurement_ended_ > nvml_patience;
}

void CardWatch::add(std::size_t slot, pid_t pid, Clock::time_point now) {
    if (holders_.empty()) {
        measurement_ended_ = now;
    }
    holders_.insert_or_assign(slot, Holder{pid});
}

void CardWatch::note_kill(std::size_t slot) {
    if (holders_.contains(slot)) {
        holders_.at(slot).is_killed = true;
    }
}

void CardWatch::remove(std::size_t slot) {
    holders_.erase(slot);
    guard_.forget(slot);
}

void CardWatch::note_request(std::size_t slot) {
    if (holders_.contains(slot)) {
        holders_.at(slot).request = Request::waiting;
    }
}

bool CardWatch::owes(std::size_t slot) const {
    return holders_.contains(slot) && holders_.at(slot).request != Request::none;
}

bool CardWatch::is_listed(std::size_t slot) const {
    return holders_.contains(slot) && holders_.at(slot).is_listed;
}

bool CardWatch::wants_measurement(Clock::time_point now) {
    if (holders_.empty()) {
        return false;
    }
    bool is_asked = false;
    bool is_awake = guard_.is_over();
    for (const auto& [slot, holder] : holders_) {
        is_asked = is_asked || holder.request != Request::none;
        is_awake = is_awake || ledger_->accounts.at(slot).is_parked == 0;
    }
    return now - measurement_begun_ >= (is_awake ? awake_sample_interval : parked_sample_interval) ||
           (is_asked && requests_.take(now));
}

void CardWatch::begin_measurement(Clock::time_point now) {
    measurement_begun_ = now;
    for (auto& [slot, holder] : holders_) {
        holder.finished_before = tally(slot).finished_bytes;
        holder.request = holder.request == Request::none ? Request::none : Request::being_measured;
    }
}

std::vector<std::size_t> CardWatch::end_measurement(const std::vector<ProcessUse>& uses, Clock::time_point now) {
    measurement_ended_ = now;
    MemoryGuard::Sample sample{};
    MemoryGuard::Sample allocated{};
    for (auto& [slot, holder] : holders_) {
        const auto finished = std::exchange(holder.finished_before, std::nullopt);
        if (!finished) {
            continue;
        }
        const auto bytes = bytes_of(holder.pid, uses);
        holder.is_listed = bytes.has_value();
        holder.used_bytes = bytes.value_or(0);
        holder.request = holder.request == Request::being_measured ? Request::none : holder.request;
        allocated.at(slot) = static_cast<std::uint64_t>(*finished);
        // The subtraction is unsigned, so that no value from a worker can make it overflow.
        tally(slot).correction_bytes = static_cast<std::int64_t>(holder.used_bytes - allocated.at(slot));
        sample.at(slot) = holder.is_killed ? 0 : holder.used_bytes;
    }
    return guard_.judge(sample, allocated, measurement_begun_);
}

} // namespace gpuvm::service
