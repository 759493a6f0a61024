#pragma once

// This header is heavy. Source files include it; other headers never do.

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/json.hpp"

namespace gpuvm::sharing {

/// The key of the configuration that names toolkits, conda environments, virtual environments or folders of libraries.
inline constexpr const char* libraries_key = "cuda_libraries";

/// Reads the value of that key: one absolute path, or a list of them. Throws JsonError.
[[nodiscard]] std::vector<Path> read_library_places(const Json& json);

} // namespace gpuvm::sharing
