#pragma once

#include "gpuvm/base/file.hpp"

/// Files that gpuvm keeps between commands. Members of the libvirt group may write their folder, so nothing in it is
/// trusted to be a plain file.
namespace gpuvm {

/// Gives a new file or folder to the libvirt group, with `mode`. Does nothing where that group cannot have it.
void share_with_libvirt_group(const Fd& file, unsigned mode);

/// Does nothing if it is there.
void make_state_folder(const Path& folder);

/// Empty if there is no such file. Throws `state-damaged` for a link, a pipe or a file past the JSON limit.
[[nodiscard]] std::optional<std::string> read_stored_file(const Path& path);

/// After a crash the file has either its old contents or the new ones.
void write_stored_file(const Path& path, std::string_view contents);

/// Throws `format-newer` if `version` is past `supported`. `what` names the file or the element.
void require_known_version(const std::string& what, int version, int supported);

} // namespace gpuvm
