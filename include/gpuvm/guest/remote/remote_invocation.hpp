#pragma once

#include "gpuvm/guest/remote/remote_host.hpp"

/// What a command needs in order to run on another host.
namespace gpuvm {

/// A command line for another host's gpuvm, and the small files that it reads and writes.
struct RemoteInvocation {
    struct Argument {
        std::string text;
        /// The name of a file in the host's temporary folder. The file's path is appended to `text`.
        std::optional<std::string> file = {};
    };

    std::vector<Argument> arguments;
    std::map<std::string, std::string> environment;
    /// The contents of each file to send, by its name on the host.
    std::map<std::string, std::string> inputs;
    /// The local path of each file to fetch afterwards, by its name on the host.
    std::map<std::string, Path> outputs;

    /// Sends the input files, and returns the command line with their paths on the host.
    [[nodiscard]] std::vector<std::string> send(const RemoteHost& host) const;
};

} // namespace gpuvm
