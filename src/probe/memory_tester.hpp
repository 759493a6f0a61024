#pragma once

#include "kernels/memory.hpp"
#include "probe/buffer.hpp"

#include <deque>

/// The memory test that `memory` and `burn` share.
namespace gpuvm::probe {

/// A range of device memory, and the kernels that write and check every cell of it.
class MemoryTester {
public:
    /// Allocates as much of `max_bytes` as it can, in several pieces if necessary. Throws if it gets no memory at all.
    MemoryTester(Gpu& gpu, std::size_t max_bytes);

    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    /// Returns the bytes that the passes so far have read and written.
    [[nodiscard]] double bytes_transferred() const { return traffic_; }

    /// Queues a pass that writes a pattern to every cell.
    void write(kernels::MemoryPattern contents);
    /// Queues a pass that checks every cell.
    void check();
    /// Queues a pass that checks every cell and writes its complement.
    void invert();

    /// Waits for the queued passes. If a cell was wrong, adds its offset to `metrics`, and throws `memory_corrupt`.
    void require_intact(protocol::Metrics& metrics) const;

private:
    template <typename... Extra>
    void sweep(const char* kernel, Extra... extra);

    Gpu& gpu_;
    DeviceVariable<kernels::MemoryErrors> errors_;
    std::deque<Buffer> pieces_;
    std::size_t bytes_ = 0;
    kernels::MemoryPattern contents_;
    kernels::Index cells_checked_ = 0;
    double traffic_ = 0;
};

} // namespace gpuvm::probe
