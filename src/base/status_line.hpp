#pragma once

#include "gpuvm/base/duration.hpp"

#include <sys/types.h>

#include <condition_variable>
#include <mutex>

/// The status line: the last line of a terminal, which shows what a command is doing and for how long it has done so.
namespace gpuvm::log {

/// What the status line shows.
struct LineStatus {
    /// The work that is going on. It is empty if the message above the line names the work.
    std::string text = {};
    /// The share of the work that is done, from 0 to 1, if its size is known.
    std::optional<double> fraction = {};
    /// The longest time that a wait may take. The bar then shows the share of this time that has passed.
    std::optional<Duration> time_limit = {};
    Clock::time_point started = Clock::now();
    /// The line stays hidden for this long, so that quick work causes no flicker.
    Duration delay = {};
};

/// Returns a line of at most `width` columns, such as "/ [#####---------------] 1m05s  copying data.bin". The bar is
/// left out if the terminal is narrow, and the text loses whole words from its end.
[[nodiscard]] std::string format_status_line(const LineStatus& status, Duration elapsed, std::size_t width);

/// Draws the status line on standard error, and redraws it from a thread of its own. The thread starts when the first
/// status is shown, and sleeps while there is none. It never ends, so a StatusLine must never be destroyed.
class StatusLine {
public:
    /// `user_process` is the process that the user started. The line is drawn only while that is in the foreground.
    explicit StatusLine(pid_t user_process) : user_process_(user_process) {}

    /// Replaces the status, and returns the one before. With nothing, it erases the line. It never waits for a terminal
    /// that has been stopped, as by Ctrl-S.
    std::optional<LineStatus> exchange(std::optional<LineStatus> status);
    /// Changes the text and the bar. The clock of the present status keeps running, unless that status has no text.
    void update(const std::string& text, std::optional<double> fraction);
    /// Changes the bar, which shows at the next redraw.
    void set_fraction(double fraction);
    /// Ends the status, and erases the line before a message is written. It waits for a terminal that has been stopped.
    void erase();

private:
    /// Draws the status, and starts or wakes the thread. The caller holds the mutex.
    void show_change();
    /// Writes the line if it has changed and the terminal takes it at once. The caller holds the mutex.
    void draw();
    /// Writes `line` over what the terminal shows. The caller holds the mutex.
    void overwrite(const std::string& line);
    [[noreturn]] void redraw_forever();

    pid_t user_process_;
    std::mutex mutex_;
    std::condition_variable status_begun_;
    std::optional<LineStatus> status_;
    /// The text that the terminal shows now.
    std::string drawn_;
    bool has_thread_ = false;
};

} // namespace gpuvm::log
