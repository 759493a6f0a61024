#pragma once

#include <string>
#include <string_view>

/// Line-by-line comparison of two texts.
namespace gpuvm {

/// Returns the hunks of a unified diff, or an empty string if the texts are equal. Every line of both texts must end in
/// a newline.
[[nodiscard]] std::string unified_diff(std::string_view before, std::string_view after);

} // namespace gpuvm
