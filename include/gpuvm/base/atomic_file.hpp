#pragma once

#include "gpuvm/base/file.hpp"

/// Atomic changes to files. A change is on the disk when its function returns. A failure throws `system-error`.
namespace gpuvm {

/// Writes a file so that, after a crash, it has either its old contents or the new ones. Its folder must exist.
void replace_file(const Path& path, std::string_view contents, unsigned mode);
/// Removes a file. A file that does not exist is not an error.
void remove_file(const Path& path);
/// Removes the temporary files that a killed `replace_file` left in `folder` for names that start with `prefix`.
void remove_temporary_files(const Path& folder, std::string_view prefix);

} // namespace gpuvm
