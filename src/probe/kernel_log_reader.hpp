#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

namespace gpuvm::probe {

/// Reads the messages about NVIDIA's driver from the kernel's log.
class KernelLogReader {
public:
    KernelLogReader();

    /// All so far. Call it once, and first.
    [[nodiscard]] protocol::KernelMessages read_existing();
    /// Those that have come since.
    [[nodiscard]] protocol::KernelMessages read_new();

private:
    Fd device_;
};

} // namespace gpuvm::probe
