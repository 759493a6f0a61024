#pragma once

#include "gpuvm/guest/remote/remote_host.hpp"

namespace gpuvm {

/// A command line for another host's gpuvm, and the small files that travel with it.
struct Shipment {
    struct Argument {
        std::string text;
        /// Its path over there follows the text.
        std::optional<std::string> file = {};
    };

    std::vector<Argument> arguments;
    std::map<std::string, std::string> environment;
    /// These two by their names over there.
    std::map<std::string, std::string> inputs;
    std::map<std::string, Path> outputs;

    /// Sends the inputs, and returns the command line with their paths.
    [[nodiscard]] std::vector<std::string> send(const RemoteHost& host) const;
};

} // namespace gpuvm
