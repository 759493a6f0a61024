#include "gpuvm/guest/remote/remote_invocation.hpp"

namespace gpuvm {

std::vector<std::string> RemoteInvocation::send(const RemoteHost& host) const {
    for (const auto& [name, contents] : inputs) {
        host.put(name, contents);
    }
    std::vector<std::string> words;
    words.reserve(arguments.size());
    for (const Argument& argument : arguments) {
        words.push_back(argument.text + (argument.file ? host.path_of(*argument.file) : ""));
    }
    return words;
}

} // namespace gpuvm
