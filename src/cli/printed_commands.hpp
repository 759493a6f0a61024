#pragma once

#include "cli/options/command_line.hpp"
#include "gpuvm/base/commands.hpp"

#include <map>

/// Works out which options the commands in gpuvm's messages need, so that they work when the user pastes them.
namespace gpuvm::cli {

/// Returns the context for printed commands. If another machine has forwarded the command to this host, the context
/// has the URI and the paths that the user typed on that machine.
[[nodiscard]] CommandContext printed_command_context(const CommandLine& line);

/// Returns the environment variables that tell another host's gpuvm the URI and the paths that the user has typed. They
/// are variables and not options, because a gpuvm that does not know them must still accept the command.
[[nodiscard]] std::map<std::string, std::string> caller_variables(const GlobalArguments& globals);

} // namespace gpuvm::cli
