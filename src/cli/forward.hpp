#pragma once

#include "cli/options/arguments.hpp"
#include "gpuvm/guest/remote/uri.hpp"

namespace gpuvm::cli {

/// The variable that carries a value of --env to another host's gpuvm, which a PATH of the job's must not affect.
[[nodiscard]] inline std::string carried_name(const std::string& name) {
    return "GPUVM_JOB_" + name;
}

/// Has that host's gpuvm run the command, whose options are parsed already, with the files that they name. Returns its
/// exit status.
[[nodiscard]] int forward(const RemoteUri& remote, GlobalArguments globals, const Syntax& syntax);

} // namespace gpuvm::cli
