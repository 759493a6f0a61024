#pragma once

#include "gpuvm/host/holders.hpp"

/// Finds out whether the host is using a device: for a process, a disk, a network interface or its display.
namespace gpuvm {

/// Reads what the host is doing with its devices, from the /sys and /proc under `root`.
class UsageReader {
public:
    explicit UsageReader(const Path& root = "/") : root_(root), finder_(root / "proc") {}

    /// Fills in the usage of these devices, with one pass over the processes.
    void read(Host& host, const std::vector<PciAddress>& addresses);

    /// Fills in the usage of one device.
    void read(PciDevice& device);
    /// Returns the processes that hold a device now, or nothing if not every process could be inspected.
    [[nodiscard]] std::optional<std::vector<Holder>> holders(const PciDevice& device);

private:
    Path root_;
    HolderFinder finder_;
};

} // namespace gpuvm
