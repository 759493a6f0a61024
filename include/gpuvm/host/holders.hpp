#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

#include <set>

namespace gpuvm {

/// A device node by its number, since a container may know it under any path.
struct DeviceNode {
    bool block = false;
    unsigned major = 0;
    unsigned minor = 0;

    /// From "226:0".
    [[nodiscard]] static std::optional<DeviceNode> parse(std::string_view text, bool block);
    /// The node at `path`, through links. Empty for a file of another kind, with errno 0, and on failure.
    [[nodiscard]] static std::optional<DeviceNode> at(const Path& path);

    auto operator<=>(const DeviceNode&) const = default; // NOLINT(readability-implicit-bool-conversion): generated code
};

struct HolderScan {
    std::map<DeviceNode, std::vector<Holder>> holders;
    /// False if some process could not be inspected.
    bool complete = true;
};

/// Looks through the descriptors and the shared mappings of every process.
class HolderFinder {
public:
    explicit HolderFinder(Path proc = "/proc") : proc_(std::move(proc)) {}

    /// Mappings are the costly part, so a later scan reads them again only where a process has changed its size.
    [[nodiscard]] HolderScan scan(const std::set<DeviceNode>& nodes_to_find);

private:
    struct Mappings {
        std::string process_stamp;
        std::set<DeviceNode> nodes;
    };

    /// Adds every node that the process holds. False if it may not be inspected.
    bool inspect(int pid, std::string_view stat, std::set<DeviceNode>& nodes);

    Path proc_;
    std::map<int, Mappings> mappings_;
    std::set<int> kernel_threads_;
};

} // namespace gpuvm
