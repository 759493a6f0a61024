#pragma once

#include "gpuvm/channel/ledger.hpp"
#include "gpuvm/worker/turns.hpp"

#include <filesystem>
#include <vector>

/// The process on the host that makes the CUDA calls of one guest process.
namespace gpuvm::worker {

struct Assignment {
    /// The share's file, whose window has `window_bytes`. The worker maps it, and closes this descriptor.
    int memory_fd;
    std::size_t window_bytes;
    std::size_t slot;
    channel::Ledger* ledger;
    /// A connected socket, on which the worker asks the service for measurements.
    int service_fd;
    Turns* turns;
    /// How many cards the worker has.
    std::size_t card_count = 1;
    /// The folders in which to look for NVIDIA's maths libraries, in that order.
    std::vector<std::filesystem::path> library_folders = {};
};

/// Loads libcuda.so.1, and serves the slot until the process is killed. It returns only by an exception, if it cannot
/// start. It exits with `broken_ring_status` if the guest writes something that is no message.
///
/// The caller has confined the process, and has named the cards in CUDA_VISIBLE_DEVICES. It has also started the
/// process with the personality ADDR_COMPAT_LAYOUT: the driver takes device addresses from the worker's own free
/// addresses, and that layout keeps them far from the addresses that a guest process uses.
[[noreturn]] void serve(const Assignment& assignment);

inline constexpr int broken_ring_status = 65;

} // namespace gpuvm::worker
