#pragma once

#include "gpuvm/guest/transfer/copy.hpp"

#include <unordered_set>

namespace gpuvm {

/// The `hash_value` of each path that was sent, relative to the working folder on the other side.
using SentPathHashes = std::unordered_set<std::size_t>;

struct CopyInResult {
    SentPathHashes names;
    /// Pipes, sockets and devices inside the folders.
    TruncatedList left_out;
};

/// Sends files and folders. They gather in a draft folder on the other side, and take their places only once all of
/// them have come whole. Throws `copy-failed`.
[[nodiscard]] CopyInResult copy_in(const RemoteFolder& remote, const std::vector<Copy>& copies);

} // namespace gpuvm
