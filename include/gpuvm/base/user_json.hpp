#pragma once

// This header is heavy. Source files include it; other headers never do.

#include "gpuvm/base/json.hpp"

namespace gpuvm {

/// An object as a person writes it. It may have comments, trailing commas and no-break spaces, and `field` then takes
/// 1.0 for a whole number, "1" for a number, "true" for a boolean, and text without the spaces around it.
/// Read its values with `field` or `value_as` only. Throws JsonError.
[[nodiscard]] Json parse_user_json(std::string_view text);

/// A string of such an object, with the spaces around it.
[[nodiscard]] std::string as_written(const Json& value);

} // namespace gpuvm
