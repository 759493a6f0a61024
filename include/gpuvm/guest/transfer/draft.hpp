#pragma once

#include "gpuvm/base/process/process.hpp"

#include <ctime>

/// Files that appear whole or not at all, however gpuvm ends. Failures are thrown as `system-error`.
namespace gpuvm {

[[nodiscard]] std::string random_temp_name();

/// Hands out names for drafts. A process of its own removes those drafts when this object or gpuvm ends, even by
/// SIGKILL.
class DraftNames {
public:
    /// How many drafts may exist at one time.
    static constexpr std::size_t max_pending_files = 256;

    /// An unused name in the folder of `path`.
    [[nodiscard]] Path next_to(const Path& path);

private:
    std::optional<Process> remover_;
    std::string prefix_;
    std::size_t count_ = 0;
};

/// The next contents of a file. It has no name until `commit`, where the file system allows that. NFS does not.
class Draft {
public:
    /// The umask applies to `mode`.
    Draft(DraftNames& names, Path path, mode_t mode);
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft();

    /// What is never written stays a hole.
    void write(off_t offset, std::string_view bytes);
    /// Sets the length and the time, and starts to write the contents to the disk.
    void finish(off_t size, const std::optional<timespec>& modified);
    /// Whether that file can be read, and has the same contents.
    [[nodiscard]] bool equals(const Path& other) const;
    /// Waits for the disk. For many drafts it is quicker to sync them all before the first `commit`.
    void sync();
    /// Syncs, and puts the draft in the place of the file.
    void commit();

private:
    void require(bool has_succeeded) const;

    DraftNames& names_;
    Path path_;
    /// Empty while the draft has no name.
    Path name_;
    Fd file_;
    bool is_synced_ = false;
};

/// These two replace what is at `path` in one step.
void replace_with_hard_link(DraftNames& names, const Path& path, const Path& target);
void replace_with_symlink(DraftNames& names, const Path& path, const Path& target);

} // namespace gpuvm
