#pragma once

#include "gpuvm/channel/futex.hpp"
#include "gpuvm/channel/layout.hpp"

/// The memory that the service shares with all workers of one guest. The guest cannot reach it.
///
/// NVML is the only measure of a worker's device memory. Between two measurements, each allocation counts in full and
/// no free counts, so the sum of a card's tallies is an upper bound. A worker asks for a new measurement when an
/// allocation does not fit under that bound. The service ends a worker by NVML's figures alone, never by the ledger.
namespace gpuvm::channel {

/// What one worker has taken of one card.
struct Tally {
    /// The sum of all allocations that the worker has begun, and of those that it has finished.
    std::atomic<std::int64_t> begun_bytes;
    std::atomic<std::int64_t> finished_bytes;
    /// The service reads `finished_bytes`, then asks NVML, and stores NVML's figure less that value here.
    std::atomic<std::int64_t> correction_bytes;
};

/// The account of the worker in one slot. The service zeroes it before the worker starts, and after it has ended.
struct alignas(64) Account {
    /// The cards that the worker sees. The service sets this list before the worker starts.
    CardList cards;
    /// These are in the order of the share's cards, and not in that of the worker's ordinals.
    std::array<Tally, max_cards> tallies;
    /// A worker that has long had no call sets `is_parked` and sleeps on it, until its ring has more than `parked_at`.
    alignas(64) std::atomic<std::uint32_t> is_parked;
    std::atomic<std::uint64_t> parked_at;
};

struct Ledger {
    /// The limit on each card.
    std::atomic<std::int64_t> limit_bytes;
    std::array<Account, slot_count> accounts;
    /// For each chunk of the window, 1 + the slot whose worker has pinned it, or 0. Two workers that pinned one chunk
    /// in turns could hold different pages for it, and so more of the host's memory than the file has.
    std::array<std::atomic<std::uint8_t>, max_window_bytes / chunk_bytes> pinned_by;
};

/// The service calls `wake_if_called` this often, and less often once all workers have long been parked. That one timer
/// serves all idle workers.
inline constexpr std::chrono::microseconds wake_interval{2000};

inline void wake_if_called(Account& account, const Seat& seat) {
    if (account.is_parked != 0 && account.parked_at != seat.written.load(std::memory_order_relaxed)) {
        account.is_parked = 0;
        futex_wake(account.is_parked);
    }
}

/// A worker sends any one byte to the service to ask for a measurement. The service measures each card that the worker
/// sees, corrects the tallies, and answers with this byte. It has a bit for each card of the share, which is set if
/// NVML shows the worker's memory there. A clear bit is normal only while the worker has no context on that card.
enum class Measured : std::uint8_t {};
static_assert(max_cards <= 8);

[[nodiscard]] constexpr bool is_listed(Measured measured, std::size_t card) {
    return (static_cast<unsigned>(measured) >> card & 1U) != 0;
}

} // namespace gpuvm::channel
