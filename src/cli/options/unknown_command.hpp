#pragma once

#include "cli/options/command_line.hpp"

namespace gpuvm::cli {

/// Returns the `usage` error for a command line that names none of gpuvm's commands. If the user has typed a word that
/// other tools have, such as `start` or `status`, the fix says which command does that.
[[nodiscard]] Error unknown_command_error(const CommandLine& line);

} // namespace gpuvm::cli
