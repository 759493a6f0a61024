#include "gpuvm/guest/script.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/job_id.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <climits>

namespace gpuvm {
namespace {

constexpr std::size_t ending_digits = 3;
constexpr std::size_t tail_kept = 4096;

void keep_tail(std::string& text) {
    text.erase(0, text.size() - std::min(text.size(), tail_kept));
}

/// In pieces that a pipe takes at once, so that a reader who has stalled cannot keep a stop from being met. Output that
/// nobody takes any more is dropped.
void pass_on(std::string& text, int stream) {
    const std::string taken = std::exchange(text, {});
    for (std::string_view rest = taken; !rest.empty(); check_stop()) {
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
}

} // namespace

std::string shell_command(const std::map<std::string, std::string>& environment, const std::string& program,
                          const std::vector<std::string>& arguments) {
    std::string text = "{ ";
    for (const auto& [name, value] : environment) {
        text += fmt::format("export {}={}; ", name, shell_quote(value));
    }
    text += "exec " + shell_quote(program);
    for (const std::string& argument : arguments) {
        text += " " + shell_quote(argument);
    }
    return text + "; }";
}

int finish_sending(Process& receiver, std::string_view rest) {
    receiver.send(rest);
    while (receiver.pump()) {
        check_stop();
        receiver.output().clear();
        if (!receiver.is_sending()) {
            receiver.close_input();
        }
    }
    return receiver.status().value_or(ssh_failed);
}

void Passage::feed(std::string& arrived) {
    pending_ += ending_ ? "" : arrived;
    arrived.clear();
    if (!has_begun_) {
        const std::size_t begin = pending_.find(mark_ + '<');
        if (begin == std::string::npos) {
            return keep_tail(pending_);
        }
        pending_.erase(0, begin + mark_.size() + 1);
        has_begun_ = true;
    }
    const std::string end_mark = mark_ + '>';
    std::size_t end = pending_.find(end_mark);
    if (end == std::string::npos) {
        // Only what may be the start of the mark is held back, and its first byte is rare.
        const std::size_t last = pending_.rfind(mark_.front());
        end = last != std::string::npos && end_mark.starts_with(std::string_view(pending_).substr(last))
                  ? last
                  : pending_.size();
    }
    text_.append(pending_, 0, end);
    pending_.erase(0, end);
    if (pending_.size() >= end_mark.size() + ending_digits) {
        ending_ = parse_number<std::uint8_t>(pending_.substr(end_mark.size(), ending_digits)).value_or(ssh_failed);
        pending_.clear();
    }
}

RemoteScript::RemoteScript(const Program& shell, std::string_view script)
    : RemoteScript(shell, script, JobId::random().uuid()) {}

RemoteScript::RemoteScript(const Program& shell, std::string_view script, const std::string& nonce)
    : process_(shell), output_('\1' + nonce), errors_('\1' + nonce) {
    // One compound command, which the shell reads whole before it runs any of it. The trap is for a script that
    // signals its own process group.
    process_.send(fmt::format(
        "{{ trap : HUP INT TERM; printf '\\001{0}<' >&2; printf '\\001{0}<'; (\n{1}\n) 3<&0 </dev/null; status=$?\n"
        "printf '\\001{0}>000' >&2; printf '\\001{0}>%03d' $status; }}\n",
        nonce, script));
}

bool RemoteScript::pump() {
    check_stop();
    if (output_.ending() && errors_.ending()) {
        return false;
    }
    const bool is_logged_in = process_.pump();
    last_errors_ += process_.errors();
    keep_tail(last_errors_);
    output_.feed(process_.output());
    errors_.feed(process_.errors());
    return is_logged_in;
}

Session RemoteScript::begin(Duration within) {
    const auto deadline = Clock::now() + within;
    while (!output_.has_begun()) {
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
    for (bool goes_on = true; goes_on;) {
        goes_on = pump();
        pass_on(output(), stream);
        pass_on(errors(), STDERR_FILENO);
    }
    return status();
}

int RemoteScript::status() {
    if (!output_.ending()) {
        const std::string_view said = last_line(last_errors_);
        throw Error(codes::guest_unreachable, "the connection to the guest was lost",
                    said.starts_with('\1') ? "" : std::string(said),
                    "the guest may have crashed, rebooted or run out of memory; see its console");
    }
    return output_.ending().value_or(0);
}

} // namespace gpuvm
