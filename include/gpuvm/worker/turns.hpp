#pragma once

#include <array>
#include <atomic>
#include <cstdint>

/// The memory through which the service divides the time of one worker's cards. The guest cannot reach it.
namespace gpuvm::worker {

/// Stands before a worker's launches on one card.
struct Gate {
    /// The service sets this while it is another guest's turn. The worker sleeps on it.
    alignas(64) std::atomic<std::uint32_t> is_closed;
    /// The worker sets this at each launch, and the service clears it.
    alignas(64) std::atomic<bool> has_launched;
    /// Whether the card had unfinished kernels of the worker at the worker's last look.
    std::atomic<bool> is_busy;
    /// How many threads sleep on `is_closed`.
    std::atomic<std::uint32_t> waiters;
};

struct Turns {
    /// The service sets this while one of the worker's cards has to be divided. Without it, the worker ignores `gates`.
    alignas(64) std::atomic<bool> is_watched;
    /// The worker sets this at each launch on any card, and the service clears it.
    alignas(64) std::atomic<bool> has_launched;
    /// One gate for each card, by its ordinal in the worker.
    std::array<Gate, 8> gates;
};

} // namespace gpuvm::worker
