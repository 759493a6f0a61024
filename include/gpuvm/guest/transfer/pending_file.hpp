#pragma once

#include "gpuvm/base/process/process.hpp"

#include <ctime>

/// Writes files that appear whole or not at all, however gpuvm ends. Failures are thrown as `system-error`.
/// These are for the user's own folders, where no later command of gpuvm could clean up. For gpuvm's own files,
/// `replace_file` is cheaper, since it starts no process, and it also sets an exact mode and syncs the folder.
namespace gpuvm {

/// Returns a new name for a hidden temporary file or folder.
[[nodiscard]] std::string random_temp_name();

/// Hands out names for temporary files. A helper process removes those files when this object or gpuvm ends, even by
/// SIGKILL.
class TempFileNames {
public:
    /// How many temporary files may exist at one time.
    static constexpr std::size_t max_pending_files = 256;

    /// Returns an unused name in the folder of `path`.
    [[nodiscard]] Path next_to(const Path& path);

private:
    std::optional<Process> remover_;
    std::string prefix_;
    std::size_t count_ = 0;
};

/// The new contents of a file, which replace the old ones at `commit`. Until then the new file has no name, or a
/// temporary name on a file system such as NFS that needs one.
class PendingFile {
public:
    /// The umask applies to `mode`.
    PendingFile(TempFileNames& names, Path path, mode_t mode);
    PendingFile(const PendingFile&) = delete;
    PendingFile& operator=(const PendingFile&) = delete;
    ~PendingFile();

    /// Writes bytes at an offset. A range that is never written stays a hole.
    void write(off_t offset, std::string_view bytes);
    /// Sets the size and the modification time, and starts to write the contents to the disk.
    void finish(off_t size, const std::optional<timespec>& modified);
    /// Returns whether `other` can be read, and has the same contents.
    [[nodiscard]] bool equals(const Path& other) const;
    /// Waits until the contents are on the disk. For many files, it is quicker to sync them all before the first
    /// `commit`.
    void sync();
    /// Syncs the new contents, and puts them in the place of the file.
    void commit();

private:
    void require(bool has_succeeded) const;

    TempFileNames& names_;
    Path path_;
    /// The temporary name. It is empty while the new file has no name.
    Path name_;
    Fd file_;
    bool is_synced_ = false;
};

/// Replaces the file at `path` with a hard link, in one step.
void replace_with_hard_link(TempFileNames& names, const Path& path, const Path& target);
/// Replaces the file at `path` with a symbolic link, in one step.
void replace_with_symlink(TempFileNames& names, const Path& path, const Path& target);

} // namespace gpuvm
