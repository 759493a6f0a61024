#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

/// The probe's access to the kernel's log.
namespace gpuvm::probe {

/// Reads the messages about NVIDIA's driver from the kernel's log.
class KernelLogReader {
public:
    KernelLogReader();

    /// Returns all messages logged so far. Call it once, before `read_new`.
    [[nodiscard]] protocol::KernelMessages read_existing();
    /// Returns the messages logged since the last read.
    [[nodiscard]] protocol::KernelMessages read_new();

private:
    Fd device_;
};

} // namespace gpuvm::probe
