#pragma once

#include "gpuvm/guest/transfer/copy_in.hpp"

namespace gpuvm {

/// The tar that is to read an archive. Only GNU's knows holes and fractions of seconds.
enum class TarKind { gnu, other };

/// Takes the next bytes of a stream. It may throw an Error.
using ByteSink = std::function<void(std::string_view)>;

/// The folder of the archive that holds the copies.
inline constexpr std::string_view archive_files_folder = "files";
/// A shell script that the archive may have beside that folder. It puts the data into files with holes.
inline constexpr std::string_view sparse_script_name = "finish.sh";

/// Writes a tar archive. Links go as links, unless a copy itself is one. Throws `copy-failed` with the path of a file
/// that cannot be read, or that changes while it is read.
[[nodiscard]] CopyInResult pack(const std::vector<Copy>& copies, TarKind kind, const ByteSink& sink);

} // namespace gpuvm
