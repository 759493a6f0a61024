#include "gpuvm/guest/script.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/job_id.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/base/watchdog.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

constexpr std::size_t ending_digits = 3;
constexpr std::size_t tail_kept = 4096;

void keep_tail(std::string& text) {
    text.erase(0, text.size() - std::min(text.size(), tail_kept));
}

} // namespace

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
        "{{ trap : HUP INT TERM; printf '\\001{0}<' >&2; printf '\\001{0}<'; (\n{1}\n) </dev/null; status=$?\n"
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
