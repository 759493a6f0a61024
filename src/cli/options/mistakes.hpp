#pragma once

#include "cli/options/command_line.hpp"

/// Finds mistakes in a command line, and says what the user probably meant. gpuvm never runs a guess: it prints the
/// corrected command for the user to paste.
namespace gpuvm::cli {

/// Throws `usage` or `bad-address` if a parsed command line has a mistake. Values that must be one of an option's
/// choices are changed to lower case.
void require_valid(const CommandLine& line);

/// Throws `usage` if a job's command is not separated from gpuvm's own arguments by "--".
void require_job_separator(const CommandLine& line);

/// Returns the error, with a better explanation if it says that a domain is unknown and the user has typed a GPU in its
/// place. Only libvirt can tell that, since a domain may really be named like a PCI address.
[[nodiscard]] Error explain_gpu_as_domain(const Error& error, const CommandLine& line);

} // namespace gpuvm::cli
