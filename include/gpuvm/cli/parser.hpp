#pragma once

#include "gpuvm/cli/arguments.hpp"

namespace gpuvm::cli {

/// The command to run, or the text that --help or --version asks for.
using Request = std::variant<const Command*, std::string>;

/// Fills in `globals` and the chosen command's options. Throws `usage`.
[[nodiscard]] Request parse_command_line(const std::vector<std::string>& arguments, GlobalArguments& globals,
                                         const std::vector<CommandPtr>& commands);

} // namespace gpuvm::cli
