#pragma once

#include "cli/options/syntax.hpp"

/// The bridge from a Syntax to the library CLI11.
namespace gpuvm::cli {

/// Stores the values in `arguments` in the targets of the syntax's options. Returns the words that fit no option and no
/// positional argument. Throws `usage` if a value is missing or empty.
[[nodiscard]] Words parse_options(Words arguments, const Syntax& syntax);

/// Returns the line that --version prints.
[[nodiscard]] std::string version_text();

} // namespace gpuvm::cli
