#pragma once

#include "cli/options/arguments.hpp"

namespace gpuvm::cli {

/// The command that these arguments name, whatever else is wrong with them. Null if there is none.
[[nodiscard]] Command* named_command(const std::vector<std::string>& arguments,
                                     const std::vector<CommandPtr>& commands);

/// Fills in `globals` and that command's options. Returns the text that --help or --version asks for. Throws `usage`.
[[nodiscard]] std::optional<std::string> parse_command_line(std::vector<std::string> arguments,
                                                            GlobalArguments& globals,
                                                            const std::vector<CommandPtr>& commands);

} // namespace gpuvm::cli
