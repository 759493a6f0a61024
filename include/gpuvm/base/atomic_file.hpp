#pragma once

#include "gpuvm/base/file.hpp"

/// Changes to files that are on the disk, whole, by the time they return. Each throws `system-error`.
namespace gpuvm {

/// After a crash the file has either its old contents or the new ones. Its folder must exist.
void replace_file(const Path& path, std::string_view contents, unsigned mode);
/// Does nothing if there is no such file.
void remove_file(const Path& path);
/// Removes what a killed `replace_file` left in the folder, for files whose name starts with `prefix`.
void remove_drafts(const Path& folder, std::string_view prefix);

} // namespace gpuvm
