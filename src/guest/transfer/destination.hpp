#pragma once

#include "gpuvm/guest/transfer/draft.hpp"

#include <memory>

namespace gpuvm {

/// The path on this machine that takes files from a sender whom nobody trusts. All that it writes is that path or lies
/// below it. None of it is set-uid or another user's, and nothing is deleted to make room for a folder.
/// A `subpath` is relative to the path, and has no "..". Failures are thrown, with their reason as the cause.
class Destination {
public:
    /// The user's own links on the way to `name` in `root` are followed, and no other link ever is.
    Destination(Path root, Path name, DraftNames& temp_names);

    /// A folder that is there already keeps its permissions and its time.
    void make_folder(const Path& subpath, mode_t mode, timespec modified);
    [[nodiscard]] std::unique_ptr<Draft> begin_file(const Path& subpath, mode_t mode);
    /// False if the link could lead out of the path. It is then left out.
    [[nodiscard]] bool make_symlink(const Path& subpath, const Path& target, timespec modified);
    /// `target` is the place of a plain file.
    void make_hard_link(const Path& subpath, const Path& target);
    /// Sets the times of the folders that it has made.
    void finish() const;

private:
    /// Makes the folders above `subpath`, and returns its path.
    Path create_parents(const Path& subpath);
    /// The same, for a place that is to hold a file or a link.
    Path prepare_file_path(const Path& subpath);

    Path root_;
    Path name_;
    DraftNames& temp_names_;
    /// The path itself, without links. Empty until something is written.
    Path resolved_path_;
    /// The latest folder that was found to be reached without links.
    Path checked_folder_;
    std::vector<std::pair<std::string, timespec>> new_folders_;
};

} // namespace gpuvm
