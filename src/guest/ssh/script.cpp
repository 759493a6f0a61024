#include "gpuvm/guest/ssh/script.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/job_id.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <climits>

namespace gpuvm {
namespace {

constexpr std::size_t max_kept_error_bytes = 4096;

Error lost_output(int stream) {
    const bool is_closed = errno == EPIPE;
    const std::string cause = std::generic_category().message(errno);
    return {codes::unwritable_file,
            fmt::format("could not write the command's output to standard {}",
                        stream == STDERR_FILENO ? "error" : "output"),
            is_closed ? "its reader has closed the pipe" : cause,
            is_closed ? "read the output to its end, or send it to a file" : "make room there, or send it elsewhere"};
}

/// Writes and empties `text`, in pieces that a pipe takes at once, so that a reader who has stalled cannot keep a stop
/// from being met. False on failure, with errno set. What is not written by `deadline` is dropped.
bool pass_on(std::string& text, int stream, Clock::time_point deadline = Clock::time_point::max()) {
    const std::string taken = std::exchange(text, {});
    for (std::string_view rest = taken; !rest.empty() && Clock::now() < deadline; check_stop()) {
        pollfd polled{stream, POLLOUT, 0};
        if (poll(&polled, 1, 100) <= 0) {
            continue;
        }
        const long count = write(stream, rest.data(), std::min<std::size_t>(rest.size(), PIPE_BUF));
        if (count < 0 && errno != EAGAIN && errno != EINTR) {
            return false;
        }
        if (count > 0 && stream == STDERR_FILENO) {
            log::set_line_open(rest[static_cast<std::size_t>(count) - 1] != '\n');
        }
        rest.remove_prefix(static_cast<std::size_t>(std::max(count, 0L)));
    }
    return true;
}

} // namespace

RemoteScript::RemoteScript(const Program& shell, std::string_view script)
    : RemoteScript(shell, script, JobId::random().uuid()) {}

RemoteScript::RemoteScript(const Program& shell, std::string_view script, const std::string& nonce)
    : process_(shell), output_('\1' + nonce), errors_('\1' + nonce) {
    send(script, nonce);
}

void RemoteScript::run_next(std::string_view script) {
    const std::string nonce = JobId::random().uuid();
    output_ = errors_ = DelimitedReader('\1' + nonce);
    send(script, nonce);
}

void RemoteScript::send(std::string_view script, const std::string& nonce) {
    // One compound command, which the shell reads whole before it runs any of it. The trap is for a script that
    // signals its own process group.
    process_.send(fmt::format(
        "{{ trap : HUP INT TERM; printf '\\001{0}<' >&2; printf '\\001{0}<'; (\n{1}\n) 3<&0 </dev/null; status=$?\n"
        "printf '\\001{0}>000' >&2; printf '\\001{0}>%03d' $status; }}\n",
        nonce, script));
}

bool RemoteScript::pump() {
    check_stop();
    if (has_ended()) {
        return false;
    }
    const bool is_logged_in = process_.pump();
    last_errors_ += process_.errors();
    last_errors_.erase(0, last_errors_.size() - std::min(last_errors_.size(), max_kept_error_bytes));
    output_.feed(process_.output());
    errors_.feed(process_.errors());
    return is_logged_in;
}

Session RemoteScript::begin(Duration within) {
    const auto deadline = Clock::now() + within;
    while (!output_.has_started()) {
        if (!pump()) {
            return {Session::Stage::connecting, process_.status(), last_errors_};
        }
        if (Clock::now() > deadline) {
            return {Session::Stage::connecting, {}, "it timed out after " + format_duration(within) + " of silence"};
        }
    }
    return {Session::Stage::reporting};
}

int RemoteScript::relay(int stream) {
    for (bool has_more = true; has_more;) {
        has_more = pump();
        if (!pass_on(output(), stream)) {
            throw lost_output(stream);
        }
        if (!pass_on(errors(), STDERR_FILENO)) {
            throw lost_output(STDERR_FILENO);
        }
    }
    // NFS reports a failed write only when a descriptor of the file is closed.
    if (const int copy = dup(stream); copy >= 0 && close(copy) != 0) {
        throw lost_output(stream);
    }
    return status();
}

void RemoteScript::relay_rest(int stream, Duration limit) {
    const auto deadline = Clock::now() + limit;
    for (bool has_more = true; has_more && Clock::now() < deadline;) {
        has_more = pump();
        (void)pass_on(output(), stream, deadline);
        (void)pass_on(errors(), STDERR_FILENO, deadline);
    }
}

int RemoteScript::status() {
    if (!output_.status()) {
        const std::string_view text = last_line(last_errors_);
        throw Error(codes::guest_unreachable, "the connection to the guest was lost",
                    text.starts_with('\1') ? "" : std::string(text),
                    "the guest may have crashed, rebooted or run out of memory; see its console");
    }
    return output_.status().value_or(0);
}

} // namespace gpuvm
