#pragma once

#include "gpuvm/guest/transfer/copy.hpp"

#include <unordered_set>

namespace gpuvm {

/// The `hash_value` of each path that was sent, relative to the working folder on the other side.
using SentNames = std::unordered_set<std::size_t>;

struct Sent {
    SentNames names;
    /// Pipes, sockets and devices inside the folders.
    ShortList left_out;
};

/// Sends files and folders. They gather in a draft folder on the other side, and take their places only once all of
/// them have come whole. Throws `copy-failed`.
[[nodiscard]] Sent copy_in(const FarFolder& far, const std::vector<Copy>& copies);

} // namespace gpuvm
