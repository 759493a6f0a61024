#pragma once

#include "gpuvm/base/duration.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <string_view>

/// Writes messages and progress to standard error. Control characters are escaped here, so callers may pass untrusted
/// text.
///
/// At Level::progress on a terminal, a status line below the messages shows a spinner, the elapsed time and perhaps a
/// bar. The first status starts a thread, so a process that forks without exec must do so before it logs progress.
/// The next message ends the status line. End it before another program writes to the terminal.
namespace gpuvm::log {

enum class Level { debug, progress, phase, quiet };

/// Shows the messages of `level` and above. `main` calls this once, before it forks or starts a thread.
void set_level(Level level);
/// Writes a message as a line. On a terminal, a long message is wrapped between words.
void write(Level level, std::string_view message);

/// Shows `text` in the status line at once. `fraction` is the share of the work that is done, from 0 to 1, for a bar.
/// The clock keeps running when the text changes. An empty text ends the status line. With -v, each new text is a line.
void status(std::string_view text, std::optional<double> fraction = {});

/// Shows the time that passes from now on in the status line, for work that the last message has named. For a wait
/// with a `limit`, a bar shows how much of the limit has passed. Nothing is shown during the first second.
void start_timer(std::optional<Duration> limit = {});

struct LineStatus;

/// Shows a bar in the status line for work of a known size, such as a copy. Nothing is shown during the first second.
/// The destructor puts the earlier status back.
class ProgressBar {
public:
    /// `total` is the size of the work in any unit, such as bytes.
    ProgressBar(std::string_view text, std::uint64_t total);
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    ~ProgressBar();

    /// Adds `amount` to the work that is done. It writes nothing, so it is cheap enough for a loop.
    void advance(std::uint64_t amount);

private:
    std::uint64_t total_;
    std::uint64_t done_ = 0;
    std::unique_ptr<LineStatus> earlier_status_;
};

/// Writes "gpuvm: " and the message as a line. The line is dropped if standard error does not take it within a second,
/// because a reader that has stalled must not delay a job's clean-up.
void write_phase(std::string_view message);
/// Tells the log whether another program's output has left standard error in the middle of a line.
void set_line_open(bool is_open);

/// Logs a detail, which is shown only with -v.
template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::debug, fmt::format(format, std::forward<Args>(args)...));
}

/// Logs the work that begins now, and starts a timer for it. The message is shown on a terminal, or with -v.
template <typename... Args>
void progress(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::progress, fmt::format(format, std::forward<Args>(args)...));
    start_timer();
}

/// Logs a job's next phase, which is shown unless -q is given. It starts no timer, since the job's own output may
/// follow.
template <typename... Args>
void phase(fmt::format_string<Args...> format, Args&&... args) {
    write_phase(fmt::format(format, std::forward<Args>(args)...));
}

} // namespace gpuvm::log
