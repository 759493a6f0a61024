#include "guest/ssh/stream_output.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

namespace gpuvm {
namespace {

/// Waits briefly for room in the stream, and writes no more than a pipe takes without blocking. Returns the number of
/// bytes written, or -1 with errno set.
long write_without_blocking(int stream, std::string_view text) {
    constexpr int poll_milliseconds = 100;
    pollfd polled{stream, POLLOUT, 0};
    if (poll(&polled, 1, poll_milliseconds) <= 0) {
        return 0;
    }
    const long count = write(stream, text.data(), std::min<std::size_t>(text.size(), PIPE_BUF));
    if (count > 0 && stream == STDERR_FILENO) {
        log::set_line_open(text[static_cast<std::size_t>(count) - 1] != '\n');
    }
    return count < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : count;
}

} // namespace

int drain_to_stream(std::string& text, int stream, const WriteLimits& limits) {
    const std::string taken = std::exchange(text, {});
    auto last_write = Clock::now();
    for (std::string_view rest = taken; !rest.empty();) {
        const auto now = Clock::now();
        if (now >= limits.deadline || (limits.stall_limit && now - last_write >= *limits.stall_limit)) {
            return ETIMEDOUT;
        }
        const long count = write_without_blocking(stream, rest);
        if (count < 0) {
            return errno;
        }
        if (count > 0) {
            rest.remove_prefix(static_cast<std::size_t>(count));
            last_write = Clock::now();
        }
        if (limits.is_interruptible) {
            check_stop();
        }
    }
    return 0;
}

} // namespace gpuvm
