#pragma once

#include "gpuvm/guest/transfer/draft.hpp"

#include <memory>

namespace gpuvm {

/// The path on this machine that takes files from a sender whom nobody trusts. All that it writes is that path or lies
/// below it. None of it is set-uid or another user's, and nothing is deleted to make room for a folder.
/// A `place` is relative to the path, and has no "..". Failures are thrown, with their reason as the cause.
class Destination {
public:
    /// The user's own links on the way to `name` in `root` are followed, and no other link ever is.
    Destination(Path root, Path name, DraftNames& drafts);

    /// A folder that is there already keeps its permissions and its time.
    void make_folder(const Path& place, mode_t mode, timespec modified);
    [[nodiscard]] std::unique_ptr<Draft> begin_file(const Path& place, mode_t mode);
    /// False if the link could lead out of the path. It is then left out.
    [[nodiscard]] bool make_symlink(const Path& place, const Path& target, timespec modified);
    /// `target` is the place of a plain file.
    void make_hard_link(const Path& place, const Path& target);
    /// Sets the times of the folders that it has made.
    void finish() const;

private:
    /// Makes the folders above `place`, and returns its path.
    Path reach(const Path& place);
    /// The same, for a place that is to hold a file or a link.
    Path reach_file(const Path& place);

    Path root_;
    Path name_;
    DraftNames& drafts_;
    /// The path itself, without links. Empty until something is written.
    Path top_;
    /// The latest folder that was found to be reached without links.
    Path checked_;
    std::vector<std::pair<std::string, timespec>> new_folders_;
};

} // namespace gpuvm
