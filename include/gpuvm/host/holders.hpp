#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

#include <set>

/// Finds the holders of a device: the processes that have one of its device nodes open or mapped.
namespace gpuvm {

/// A device node, identified by its numbers, since a container may have it under any path.
struct DeviceNode {
    bool block = false;
    unsigned major = 0;
    unsigned minor = 0;

    /// Parses major and minor numbers such as "226:0".
    [[nodiscard]] static std::optional<DeviceNode> parse(std::string_view text, bool block);
    /// Returns the device node at `path`, following links. Returns nothing on failure, and also for a file of another
    /// kind, in which case errno is 0.
    [[nodiscard]] static std::optional<DeviceNode> at(const Path& path);

    auto operator<=>(const DeviceNode&) const = default; // NOLINT(readability-implicit-bool-conversion): generated code
};

/// The processes that hold each device node.
struct HolderScan {
    std::map<DeviceNode, std::vector<Holder>> holders;
    /// Whether every process could be inspected.
    bool complete = true;
};

/// Searches the file descriptors and the shared memory mappings of every process for device nodes.
class HolderFinder {
public:
    explicit HolderFinder(Path proc = "/proc") : proc_(std::move(proc)) {}

    /// Finds the holders of these nodes. Reading mappings is slow, so a later scan reads them again only for a process
    /// whose size has changed.
    [[nodiscard]] HolderScan scan(const std::set<DeviceNode>& nodes_to_find);

private:
    struct Mappings {
        /// The start time and the size that the process had when `nodes` was read.
        std::string process_stamp;
        std::set<DeviceNode> nodes;
    };

    /// Adds every device node that the process holds to `nodes`. Returns false if the process may not be inspected.
    bool inspect(int pid, std::string_view stat, std::set<DeviceNode>& nodes);

    Path proc_;
    std::map<int, Mappings> mappings_;
    std::set<int> kernel_threads_;
};

} // namespace gpuvm
