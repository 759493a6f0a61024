#pragma once

// This header is heavy. Source files include it; other headers never do.

#include "gpuvm/base/json.hpp"

/// JSON that people type or edit, which may have comments and trailing commas.
namespace gpuvm {

/// Parses an object as `parse_json_object` does, but accepts // and /* */ comments and trailing commas.
[[nodiscard]] Json parse_relaxed_json_object(std::string_view text);

} // namespace gpuvm
