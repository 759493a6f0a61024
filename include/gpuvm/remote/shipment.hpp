#pragma once

#include "gpuvm/remote/remote_host.hpp"

namespace gpuvm {

/// A command line for another host's gpuvm, and the files that travel with it.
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
    /// Of the file that says how far a job got.
    std::string result_name = "result";
    std::vector<Copy> copies_in;
    std::vector<Copy> copies_out;

    /// Sends the files, runs the command, and fetches what it wrote. `keep` gets each output. Returns its exit status.
    [[nodiscard]] int deliver(const RemoteHost& host,
                              const std::function<void(const Path&, const std::string&)>& keep) const;
};

} // namespace gpuvm
