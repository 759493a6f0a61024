#pragma once

#include "kernels/memory.hpp"
#include "probe/buffer.hpp"

#include <deque>

namespace gpuvm::probe {

/// A range of device memory, and the kernels that write and check every cell of it.
class MemoryTester {
public:
    /// Takes as much of `max_bytes` as it can get, in pieces if need be. Throws if that is nothing.
    MemoryTester(Gpu& gpu, std::size_t max_bytes);

    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    /// All that the sweeps so far have read and written.
    [[nodiscard]] double traffic() const { return traffic_; }

    // These only queue their work.
    void write(kernels::MemoryPattern contents);
    void check();
    /// Checks, and writes the complement.
    void invert();

    /// Waits for the sweeps so far. If a cell was wrong, adds where to `metrics`, and throws `memory_corrupt`.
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
