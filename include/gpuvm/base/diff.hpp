#pragma once

#include <string>
#include <string_view>

namespace gpuvm {

/// The hunks of a unified diff, for texts whose lines all end in a newline. Empty if they are equal.
[[nodiscard]] std::string unified_diff(std::string_view before, std::string_view after);

} // namespace gpuvm
