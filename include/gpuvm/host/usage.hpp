#pragma once

#include "gpuvm/host/holders.hpp"

namespace gpuvm {

/// Reads what the host is doing with its devices, from the /sys and /proc under `root`.
class UsageReader {
public:
    explicit UsageReader(const Path& root = "/") : root_(root), finder_(root / "proc") {}

    /// Fills in the usage of these devices, with one pass over the processes.
    void read(Host& host, const std::vector<PciAddress>& addresses);

    void read(PciDevice& device);
    /// One device's holders at this moment. Empty if not every process could be inspected.
    [[nodiscard]] std::optional<std::vector<Holder>> holders(const PciDevice& device);

private:
    Path root_;
    HolderFinder finder_;
};

} // namespace gpuvm
