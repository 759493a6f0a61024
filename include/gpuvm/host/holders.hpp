#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

#include <set>

namespace gpuvm {

/// A device node by its number, since a container may know it under any path.
struct Node {
    bool block = false;
    unsigned major = 0;
    unsigned minor = 0;

    /// From "226:0".
    [[nodiscard]] static std::optional<Node> parse(std::string_view text, bool block);
    /// The node at `path`, through links. Empty for a file of another kind.
    [[nodiscard]] static std::optional<Node> at(const Path& path);

    auto operator<=>(const Node&) const = default;
};

struct HolderScan {
    std::map<Node, std::vector<Holder>> holders;
    /// False if some process could not be inspected.
    bool complete = true;
};

/// Looks through the descriptors and shared mappings of every process.
[[nodiscard]] HolderScan find_holders(const std::set<Node>& nodes, const Path& proc);

} // namespace gpuvm
