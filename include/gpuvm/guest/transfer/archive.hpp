#pragma once

// This header is heavy. Source files include it; other headers never do.

#include "gpuvm/base/error.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <memory>

/// Calls a function of libarchive. Only `run` needs that library, and linking it would slow the start of every command.
#define GPUVM_ARCHIVE(name) reinterpret_cast<decltype(&archive_##name)>(gpuvm::archive_function("archive_" #name))

/// Wrappers for libarchive, which is loaded at run time.
namespace gpuvm {

/// Returns the address of a function of libarchive, and loads the library at the first call. Throws `system-error`.
[[nodiscard]] void* archive_function(const char* name);

/// Owns a reader or a writer of libarchive.
class Archive {
public:
    /// `code` and `action` are for errors, whose message is "could not " and then `action`.
    Archive(archive* handle, Code code, std::string action);

    [[nodiscard]] archive* get() const { return handle_.get(); }
    /// Throws unless the result of a libarchive call is a success or a warning.
    void check(long result) const;

private:
    std::unique_ptr<archive, int (*)(archive*)> handle_;
    Code code_;
    std::string action_;
};

using ArchiveEntry = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;
[[nodiscard]] ArchiveEntry new_archive_entry();

} // namespace gpuvm
