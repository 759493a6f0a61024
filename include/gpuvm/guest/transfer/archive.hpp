#pragma once

// This header is heavy. Source files include it; other headers never do.

#include "gpuvm/base/error.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <memory>

/// Calls a function of libarchive. Only `run` needs that library, and linking it would slow the start of every command.
#define GPUVM_ARCHIVE(name) reinterpret_cast<decltype(&archive_##name)>(gpuvm::archive_function("archive_" #name))

namespace gpuvm {

/// Throws `system-error`.
[[nodiscard]] void* archive_function(const char* name);

/// A reader or a writer.
class Archive {
public:
    /// `action` completes "could not ...".
    Archive(archive* handle, Code code, std::string action);

    [[nodiscard]] archive* get() const { return handle_.get(); }
    /// Throws unless the result is a success or a warning.
    void check(long result) const;

private:
    std::unique_ptr<archive, int (*)(archive*)> handle_;
    Code code_;
    std::string action_;
};

using ArchiveEntry = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;
[[nodiscard]] ArchiveEntry new_archive_entry();

} // namespace gpuvm
