#pragma once

#include "gpuvm/base/file.hpp"

#include <vector>

namespace gpuvm::sharing {

/// Returns the paths of nvidia-cuda-mps-control and nvidia-cuda-mps-server. Throws `not-shareable` if one is missing.
[[nodiscard]] std::vector<Path> find_mps_programs();

} // namespace gpuvm::sharing
