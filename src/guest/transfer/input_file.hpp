#pragma once

#include "guest/transfer/pack.hpp"

#include <sys/stat.h>

/// Reads a job's input files, and notices if one changes while it is read.
namespace gpuvm {

using FileStatus = struct stat;

/// The most bytes that are read from a file at one time.
inline constexpr off_t chunk_bytes = off_t{1} << 18U;

/// A range of a file that holds data.
struct Extent {
    off_t start = 0;
    off_t end = 0;
};

/// Returns the `copy-failed` error for an input that could not be read, with errno as its cause.
[[nodiscard]] Error unreadable_input(const Path& path);

/// A regular file of this machine, open for reading. Its functions throw `copy-failed`.
class InputFile {
public:
    explicit InputFile(Path path);

    [[nodiscard]] const FileStatus& status() const { return status_; }

    /// Returns the contents of a small file, or of one from /proc or the like, and nothing for a large file. A small
    /// file that changes is read again.
    [[nodiscard]] std::optional<std::string> read_whole();
    /// Returns the ranges that hold data, or nothing if the file has no holes.
    [[nodiscard]] std::optional<std::vector<Extent>> extents() const;
    void read(Extent extent, const ByteSink& sink) const;
    void require_unchanged();

private:
    /// Reads the file's status again, and returns whether its size or its time has changed.
    bool has_changed();

    Path path_;
    Fd file_;
    FileStatus status_{};
};

} // namespace gpuvm
