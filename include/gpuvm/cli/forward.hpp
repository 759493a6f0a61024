#pragma once

#include "gpuvm/cli/arguments.hpp"
#include "gpuvm/remote/uri.hpp"

namespace gpuvm::cli {

/// Has that host's gpuvm run the command, whose options are parsed already, with the files that they name. Returns its
/// exit status.
[[nodiscard]] int forward(const RemoteUri& remote, GlobalArguments globals, const Syntax& syntax);

} // namespace gpuvm::cli
