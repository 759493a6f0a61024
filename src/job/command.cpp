#include "gpuvm/job/command.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <climits>

namespace gpuvm {
namespace {

/// In pieces that a pipe takes at once, so that a reader who has stalled cannot keep a stop from being met. Output that
/// nobody takes any more is dropped.
void pass_on(std::string& text, int stream) {
    for (std::string_view rest = text; !rest.empty(); check_stop()) {
        pollfd polled{stream, POLLOUT, 0};
        if (poll(&polled, 1, 100) <= 0) {
            continue;
        }
        const long count = write(stream, rest.data(), std::min<std::size_t>(rest.size(), PIPE_BUF));
        if (count < 0 && errno != EAGAIN && errno != EINTR) {
            break;
        }
        rest.remove_prefix(static_cast<std::size_t>(std::max(count, 0L)));
    }
    text.clear();
}

/// It goes through the connection, so no value of --env shows in a list of processes. The profile is read as at a
/// login, since that is where CUDA gets onto the path.
std::string script_for(const JobCommand& command) {
    std::string script = fmt::format(
        "[ ! -r /etc/profile ] || command . /etc/profile >/dev/null 2>&1\ncd && cd {} || exit\n", work_folder);
    for (const auto& [name, value] : command.environment) {
        script += fmt::format("export {}={}\n", name, shell_quote(value));
    }
    script += "exec";
    for (const std::string& argument : command.arguments) {
        script += " " + shell_quote(argument);
    }
    return script;
}

} // namespace

int run_in_guest(const GuestLink& link, const JobCommand& command) {
    RemoteScript script(link.shell(), script_for(command));
    for (bool goes_on = true; goes_on;) {
        goes_on = script.pump();
        pass_on(script.output(), command.output);
        pass_on(script.errors(), STDERR_FILENO);
    }
    return script.status();
}

} // namespace gpuvm
