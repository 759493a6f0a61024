#pragma once

#include "gpuvm/guest/transfer/copy_in.hpp"

/// Packs the inputs of a job into a tar archive.
namespace gpuvm {

/// The kind of tar that will unpack an archive. Only GNU tar restores sparse files and fractions of seconds.
enum class TarKind { gnu, other };

/// Receives the next bytes of a stream. It may throw an Error.
using ByteSink = std::function<void(std::string_view)>;

/// The folder inside the archive that holds the copied files.
inline constexpr std::string_view archive_files_folder = "files";
/// The name of a shell script that the archive may have at its top. The script writes the data into sparse files.
inline constexpr std::string_view sparse_script_name = "finish.sh";

/// Writes a tar archive to `sink`. A symbolic link is stored as a link, unless it is the source of a copy itself.
/// Throws `copy-failed` for a file that cannot be read, or that changes while it is read.
[[nodiscard]] CopyInResult pack(const std::vector<Copy>& copies, TarKind kind, const ByteSink& sink);

} // namespace gpuvm
