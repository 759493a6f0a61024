#pragma once

#include "guestlib/driver/forward.hpp"

namespace gpuvm::guestlib::driver {

/// What an address of this process is. Under CUDA's unified addressing, the address alone must tell.
enum class Place { device, pinned, pageable };

[[nodiscard]] Place place_of(Word address);

/// Returns whether this process's cards are on another host.
[[nodiscard]] inline bool is_streamed() {
    return process.connection.load(std::memory_order_acquire)->device().is_streamed();
}

/// Returns the worker's address for an address of this process. Only that of pinned memory can differ.
[[nodiscard]] Word for_worker(Word address);

/// Keeps this process from ever using these device addresses for its own memory. The worker's driver chooses them,
/// and knows nothing of this process. Throws Failure if the process uses them already.
void claim_device_range(Word address, Word bytes);

} // namespace gpuvm::guestlib::driver
