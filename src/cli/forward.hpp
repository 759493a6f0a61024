#pragma once

#include "cli/options/global_arguments.hpp"
#include "gpuvm/guest/remote/uri.hpp"

namespace gpuvm::cli {

/// Runs a command with the gpuvm of the host that `remote` names, and returns its exit status. The command's options
/// must be parsed already. The local files that they name are sent to that host, or fetched from it.
[[nodiscard]] int forward(const RemoteUri& remote, GlobalArguments globals, Command& command);

} // namespace gpuvm::cli
