#pragma once

#include "gpuvm/base/file.hpp"

/// The files that gpuvm keeps in its state folder between commands. Members of the libvirt group may write to that
/// folder, so no entry in it is trusted to be a regular file.
namespace gpuvm {

/// Makes libvirt the group of a new file or folder, and sets its `mode`. Does nothing if the group does not exist or
/// cannot be set.
void share_with_libvirt_group(const Fd& file, unsigned mode);

/// Creates the state folder if it does not exist. When root creates it, the libvirt group may write to it.
void make_state_folder(const Path& folder);

/// Reads a file of the state folder. Returns nothing if the file does not exist. Throws `state-damaged` for a symbolic
/// link, a pipe, or a file that is larger than the limit for JSON.
[[nodiscard]] std::optional<std::string> read_stored_file(const Path& path);

/// Writes a file of the state folder so that, after a crash, it has either its old contents or the new ones.
void write_stored_file(const Path& path, std::string_view contents);

/// Throws `format-newer` if `version` is higher than `supported`. `what` names the file or the XML element.
void require_known_version(const std::string& what, int version, int supported);

} // namespace gpuvm
