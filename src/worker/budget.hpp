#pragma once

#include "gpuvm/channel/ledger.hpp"
#include "worker/driver.hpp"

#include <map>
#include <mutex>

namespace gpuvm::worker {

inline constexpr int unknown_device = -1;

/// Keeps a worker's allocations within its guest's share, so that a program gets an ordinary error at the limit, and
/// the service does not have to end it. channel/ledger.hpp explains the accounts.
///
/// The limit holds on each device separately. A `device` is an ordinal of the worker's driver.
class Budget {
public:
    /// Has the service measure the share now.
    using Meter = std::function<channel::Measured()>;

    /// The slot's account must list the worker's cards.
    Budget(channel::Ledger& ledger, std::size_t slot, Meter meter)
        : ledger_(ledger), account_(ledger.accounts.at(slot)), cards_(account_.cards), meter_(std::move(meter)) {}

    [[nodiscard]] int device_count() const { return cards_.count; }
    [[nodiscard]] Word limit_bytes() const { return static_cast<Word>(ledger_.limit_bytes.load()); }
    /// Measures, and returns how much the guest can still allocate.
    [[nodiscard]] Word free_bytes(int device);

    /// Runs `allocate` if the device has room for that many more bytes. Otherwise returns CUDA_ERROR_OUT_OF_MEMORY.
    /// For a device that the worker does not have, it leaves the refusal to the driver.
    [[nodiscard]] Result spend(int device, Word bytes, const std::function<Result()>& allocate);
    /// Counts bytes that the driver has taken already, and tells whether the device has room for them.
    [[nodiscard]] bool admit(int device, Word bytes) {
        return spend(device, bytes, [] { return cuda::success; }) == cuda::success;
    }

    /// Notes that the driver may have taken memory for itself.
    void doubt() { is_in_doubt_.store(true, std::memory_order_relaxed); }
    channel::Measured measure();
    /// Measures, and tells whether the service can see this worker's memory on the device.
    [[nodiscard]] bool is_measurable(int device);
    /// Tells whether the device was over its limit at the last measurement. For `unknown_device`, any device counts.
    [[nodiscard]] bool is_exceeded(int device) const;

    /// The driver does not tell where a pool is, so these keep the device of each pool that the guest has created.
    void add_own_pool(Word pool, int device);
    void remove_own_pool(Word pool);
    [[nodiscard]] int device_of_own_pool(Word pool) const;

private:
    [[nodiscard]] bool has(int device) const { return device >= 0 && device < device_count(); }
    [[nodiscard]] std::size_t card_of(int device) const { return cards_.cards.at(static_cast<std::size_t>(device)); }
    [[nodiscard]] std::int64_t room_on(std::size_t card) const;

    channel::Ledger& ledger_;
    channel::Account& account_;
    channel::CardList cards_;
    Meter meter_;
    std::atomic<bool> is_in_doubt_ = false;
    mutable std::mutex pools_mutex_;
    std::map<Word, int> own_pools_;
};

} // namespace gpuvm::worker
