#include "gpuvm/guest/remote/remote_command.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "guest/ssh/stream_output.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace gpuvm {
namespace {

constexpr Duration time_to_clean_up = std::chrono::minutes(15);
constexpr Duration stall_limit_after_stop = std::chrono::seconds(5);

/// Writes and empties `text`. Once `error_number` holds the errno of a failed write, the text is dropped instead.
void write_unless_failed(std::string& text, int stream, int& error_number, std::optional<Duration> stall_limit) {
    if (error_number == 0) {
        error_number = drain_to_stream(text, stream, {.stall_limit = stall_limit, .is_interruptible = false});
    }
    text.clear();
}

} // namespace

RemoteCommand::RemoteCommand(const RemoteHost& host, const std::vector<std::string>& arguments,
                             const std::map<std::string, std::string>& environment, bool holds_output)
    : host_(host), script_(host.start(arguments, environment)), holds_output_(holds_output) {}

int RemoteCommand::relay_until_exit(std::optional<Duration> stall_limit) {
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
        write_unless_failed(script_.output(), STDOUT_FILENO, stdout_errno_, stall_limit);
        write_unless_failed(script_.errors(), STDERR_FILENO, stderr_errno_, stall_limit);
    }
    if (!script_.has_ended()) {
        throw host_.lost_connection();
    }
    return script_.status();
}

int RemoteCommand::wait() {
    resume_with_timeout(no_time_limit, Signals::honoured);
    try {
        return relay_until_exit(std::nullopt);
    } catch (const Error&) {
        throw host_.lost_connection(); // `interrupted` would say that nothing has changed, and that is not known.
    }
}

int RemoteCommand::wait_for_job(Duration time_left) {
    check_stop();
    resume_with_timeout(time_left + stall_limit_after_stop, Signals::honoured);
    const Fd memory(holds_output_ ? memfd_create("output", MFD_CLOEXEC) : -1);
    if (holds_output_ && !memory) {
        throw errno_error("buffer the job's output");
    }
    try {
        (void)script_.relay(memory ? memory.get() : STDOUT_FILENO);
    } catch (const Error& error) { // `relay_until_exit` runs into any other error again.
        if (error.finding().code == codes::unwritable_file) {
            output_error_ = error;
            stderr_errno_ = ECANCELED; // The remote gpuvm would wrongly name a signal as the cause.
        }
    }
    if (memory && lseek(memory.get(), 0, SEEK_SET) == 0) {
        held_ = read_all(memory.get(), limits::json_bytes).value_or("");
    }
    return relay_until_exit(stall_limit_after_stop);
}

std::optional<Error> RemoteCommand::finish_output() {
    write_unless_failed(held_, STDOUT_FILENO, stdout_errno_, std::nullopt);
    if (stdout_errno_ == 0 || stdout_errno_ == EPIPE) {
        return std::nullopt;
    }
    errno = stdout_errno_;
    return errno_error("write to standard output");
}

} // namespace gpuvm
