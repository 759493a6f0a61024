#pragma once

#include "gpuvm/guest/transfer/copy_in.hpp"
#include "gpuvm/guest/transfer/draft.hpp"

#include <unordered_map>

namespace gpuvm {

/// How the copy of one path went. Its lists name paths on this machine.
struct FetchResult {
    /// False if the other side has no such path, or nothing there but what was sent to it.
    bool is_present = false;
    /// Whether something was not fetched because it is still as it was sent.
    bool has_inputs = false;
    /// Each with its reason.
    TruncatedList failed;
    /// Special files, and links that could lead out of the path.
    TruncatedList left_out;
};

/// Fetches paths from another machine into one folder. However that ends, each file there is the old one or the whole
/// new one. A file that fails does not stop the others.
class Downloader {
public:
    explicit Downloader(Path root) : root_(std::move(root)) {}

    /// Records how the files that were sent to those paths are now, so that `fetch` leaves them out unless they change.
    void record_inputs(const RemoteFolder& remote, const std::vector<Copy>& copies, const std::vector<Copy>& inputs,
                       const SentPathHashes& sent);

    /// Throws if gpuvm is stopped, the connection is lost, or the other side cannot list or pack files.
    [[nodiscard]] FetchResult fetch(const RemoteFolder& remote, const Copy& copy);

    /// Whether `fetch` has written that file or link. `name` is relative to the folder.
    [[nodiscard]] bool has_written(const Path& name) const;

private:
    class PathDownload;

    Path root_;
    DraftNames temp_names_;
    struct SentFile {
        std::size_t change_hash = 0;
        /// Its path on this machine.
        std::string source;
    };

    /// By `RemoteFile::identity_hash`.
    std::unordered_map<std::size_t, SentFile> inputs_;
    /// From the hash of a name to the hash of the path that it came from.
    std::unordered_map<std::size_t, std::size_t> written_;
};

} // namespace gpuvm
