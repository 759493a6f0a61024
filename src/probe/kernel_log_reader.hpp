#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

namespace gpuvm::probe {

/// Reads the messages about NVIDIA's driver from the kernel's log.
class LogReader {
public:
    LogReader();

    /// All so far. Call it once, and first.
    [[nodiscard]] protocol::KernelMessages earlier();
    /// Those that have come since.
    [[nodiscard]] protocol::KernelMessages later();

private:
    Fd device_;
};

} // namespace gpuvm::probe
