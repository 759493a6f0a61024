#include "worker/budget.hpp"

namespace gpuvm::worker {
namespace {

/// The driver takes device memory in pages of this size.
constexpr Word device_page_bytes = Word{2} << 20U;

/// The part of a share that allocations leave to the driver, for page tables and for kernels that it loads late.
std::int64_t margin_of(std::int64_t limit) {
    return std::min(std::int64_t{64} << 20U, limit / 16);
}

} // namespace

Word Budget::free_bytes(int device) {
    if (!has(device)) {
        return 0;
    }
    measure();
    return static_cast<Word>(std::max<std::int64_t>(room_on(card_of(device)) - margin_of(ledger_.limit_bytes), 0)) /
           device_page_bytes * device_page_bytes;
}

Result Budget::spend(int device, Word bytes, const std::function<Result()>& allocate) {
    const std::int64_t limit = ledger_.limit_bytes;
    if (bytes == 0 || !has(device)) {
        return allocate();
    }
    if (bytes > static_cast<Word>(limit)) {
        return cuda::out_of_memory;
    }
    const std::size_t card = card_of(device);
    const auto cost = static_cast<std::int64_t>(channel::round_up(bytes, device_page_bytes));
    if (room_on(card) - cost < (is_in_doubt_ ? limit / 4 : margin_of(limit))) {
        measure();
    }
    // An allocation that cannot fit is never counted, since it would make those of other workers fail meanwhile.
    if (room_on(card) - cost < margin_of(limit)) {
        return cuda::out_of_memory;
    }
    channel::Tally& tally = account_.tallies.at(card);
    tally.begun_bytes += cost;
    const Result result = room_on(card) >= margin_of(limit) ? allocate() : cuda::out_of_memory;
    if (result == cuda::success) {
        tally.finished_bytes += cost;
    } else {
        tally.begun_bytes -= cost;
    }
    return result;
}

channel::Measured Budget::measure() {
    is_in_doubt_ = false;
    return meter_();
}

bool Budget::is_measurable(int device) {
    return has(device) && channel::is_listed(measure(), card_of(device));
}

bool Budget::is_exceeded(int device) const {
    const auto is_over = [&](std::size_t card) { return room_on(card) < 0; };
    return has(device) ? is_over(card_of(device)) : std::ranges::any_of(cards_.indexes(), is_over);
}

void Budget::add_own_pool(Word pool, int device) {
    const std::lock_guard lock(pools_mutex_);
    own_pools_[pool] = device;
}

void Budget::remove_own_pool(Word pool) {
    const std::lock_guard lock(pools_mutex_);
    own_pools_.erase(pool);
}

int Budget::device_of_own_pool(Word pool) const {
    const std::lock_guard lock(pools_mutex_);
    const auto found = own_pools_.find(pool);
    return found != own_pools_.end() ? found->second : unknown_device;
}

std::int64_t Budget::room_on(std::size_t card) const {
    std::int64_t left = ledger_.limit_bytes;
    for (const channel::Account& account : ledger_.accounts) {
        const channel::Tally& tally = account.tallies.at(card);
        left -= tally.begun_bytes + tally.correction_bytes;
    }
    return left;
}

} // namespace gpuvm::worker
