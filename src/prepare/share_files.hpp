#pragma once

#include <string_view>

/// The files that gpuvm carries for a guest with a share: the CUDA libraries, and the script that makes the device.
namespace gpuvm {

/// Returns shell code that sets $share_files and defines share_file, as prepare-share.sh needs them.
[[nodiscard]] std::string_view share_files_script();

} // namespace gpuvm
