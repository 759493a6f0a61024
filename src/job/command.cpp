#include "gpuvm/job/command.hpp"

#include <fmt/core.h>

namespace gpuvm {

int run_in_guest(const GuestLink& link, const JobCommand& command) {
    // The profile is read as at a login, since that is where CUDA gets onto the path.
    const std::vector<std::string>& words = command.arguments;
    RemoteScript script(
        link.shell(),
        fmt::format("[ ! -r /etc/profile ] || command . /etc/profile >/dev/null 2>&1\ncd && cd {} && {} 3<&-",
                    work_folder, shell_command(command.environment, words.at(0), {words.begin() + 1, words.end()})));
    return script.relay(command.output);
}

} // namespace gpuvm
