#include "gpuvm/guest/remote/remote_command.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/process/watchdog.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>

namespace gpuvm {
namespace {

constexpr Duration time_to_clean_up = std::chrono::minutes(15);
constexpr Duration stall_limit_after_stop = std::chrono::seconds(5);

} // namespace

void RemoteCommand::Outlet::pass(std::string& text, std::optional<Duration> patience) {
    const std::string taken = std::exchange(text, {});
    // A pipe that has room takes PIPE_BUF bytes at once.
    for (std::size_t done = 0; done < taken.size() && failure == 0; done += PIPE_BUF) {
        pollfd polled{stream, POLLOUT, 0};
        if (poll(&polled, 1, patience ? static_cast<int>(patience->count()) : -1) == 0) {
            failure = ETIMEDOUT;
        } else if (!write_all(stream, std::string_view(taken).substr(done, PIPE_BUF))) {
            failure = errno;
        }
    }
}

RemoteCommand::RemoteCommand(const RemoteHost& host, const std::vector<std::string>& arguments,
                             const std::map<std::string, std::string>& environment, bool holds_output)
    : host_(host), script_(host.start(arguments, environment)), holds_output_(holds_output) {}

int RemoteCommand::relay_until_exit(std::optional<Duration> patience) {
    begin_grace_period(time_to_clean_up);
    bool is_signalled = false;
    for (bool has_more = true; has_more;) {
        if (!is_signalled && (cancellation() || output_error_)) {
            script_.send_control_line();
            is_signalled = true;
        }
        has_more = script_.pump();
        if (holds_output_) {
            held_ += std::exchange(script_.output(), {});
        }
        output_.pass(script_.output(), patience);
        errors_.pass(script_.errors(), patience);
    }
    if (!script_.has_ended()) {
        throw host_.lost_connection();
    }
    return script_.status();
}

int RemoteCommand::wait() {
    carry_on(no_time_limit, Signals::heeded);
    try {
        return relay_until_exit(std::nullopt);
    } catch (const Error&) {
        throw host_.lost_connection(); // `interrupted` would say that nothing has changed, and that is not known.
    }
}

int RemoteCommand::wait_for_job(Duration time_left) {
    check_stop();
    carry_on(time_left + stall_limit_after_stop, Signals::heeded);
    const Fd memory(holds_output_ ? memfd_create("output", MFD_CLOEXEC) : -1);
    if (holds_output_ && !memory) {
        throw errno_error("keep the output");
    }
    try {
        (void)script_.relay(memory ? memory.get() : STDOUT_FILENO);
    } catch (const Error& error) { // `relay_until_exit` meets any other again.
        if (error.finding().code == codes::unwritable_file) {
            output_error_ = error;
            errors_.failure = ECANCELED; // That gpuvm will name a signal as the cause.
        }
    }
    if (memory && lseek(memory.get(), 0, SEEK_SET) == 0) {
        held_ = read_all(memory.get(), limits::json_bytes).value_or("");
    }
    return relay_until_exit(stall_limit_after_stop);
}

std::optional<Error> RemoteCommand::finish_output() {
    output_.pass(held_, std::nullopt);
    if (output_.failure == 0 || output_.failure == EPIPE) {
        return std::nullopt;
    }
    errno = output_.failure;
    return errno_error("write to standard output");
}

} // namespace gpuvm
