#pragma once

#include "gpuvm/guest/transfer/copy.hpp"

#include <unordered_set>

/// Copies files and folders to another machine.
namespace gpuvm {

/// The `hash_value` of each path that was sent. The paths are relative to the other machine's working folder.
using SentPathHashes = std::unordered_set<std::size_t>;

/// What `copy_in` has sent, and what it has left out.
struct CopyInResult {
    SentPathHashes names;
    /// The pipes, sockets and devices that were found inside the folders, and not sent.
    TruncatedList left_out;
};

/// Sends files and folders. They are unpacked in a staging folder on the other machine, and moved into place only once
/// all of them have arrived whole. Throws `copy-failed`.
[[nodiscard]] CopyInResult copy_in(const RemoteFolder& remote, const std::vector<Copy>& copies);

} // namespace gpuvm
