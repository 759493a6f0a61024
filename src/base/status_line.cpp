#include "base/status_line.hpp"

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/terminal.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <utility>

namespace gpuvm::log {
namespace {

constexpr Duration redraw_interval{250};

/// Formats a time as "7s", "1m05s" or "2h03m10s".
std::string format_clock(Duration time) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(time).count();
    if (seconds >= 3600) {
        return fmt::format("{}h{:02}m{:02}s", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    return seconds >= 60 ? fmt::format("{}m{:02}s", seconds / 60, seconds % 60) : fmt::format("{}s", seconds);
}

std::string format_bar(double fraction) {
    constexpr std::size_t length = 20;
    const auto filled = fraction > 0 ? static_cast<std::size_t>(std::min(fraction, 1.0) * length) : 0;
    return "[" + std::string(filled, '#') + std::string(length - filled, '-') + "] ";
}

/// Returns false if the process has ended, or if its shell has put it in the background, where a moving line would
/// overwrite what the user types. It reads /proc, because tcgetpgrp(3) fails in a DetachedWorker's own session.
bool is_foreground_process(pid_t process) {
    const std::string stat = sysfs::text(fmt::format("/proc/{}/stat", process)).value_or("");
    // After the name in brackets come: state, ppid, pgrp, session, tty_nr and tpgid. See proc(5).
    const auto fields = words(std::string_view(stat).substr(stat.rfind(')') + 1));
    return fields.size() > 5 && (fields[5] == fields[2] || fields[5] == "-1");
}

bool is_terminal_ready() {
    pollfd terminal{STDERR_FILENO, POLLOUT, 0};
    return poll(&terminal, 1, 0) > 0;
}

} // namespace

std::string format_status_line(const LineStatus& status, Duration elapsed, std::size_t width) {
    constexpr std::string_view spinner = "|/-\\";
    constexpr std::size_t least_width_for_bar = 60;
    std::optional<double> fraction = status.fraction;
    std::string clock = format_clock(elapsed);
    if (status.time_limit && status.time_limit->count() > 0) {
        fraction = static_cast<double>(elapsed.count()) / static_cast<double>(status.time_limit->count());
        clock += " of at most " + format_clock(std::chrono::ceil<std::chrono::seconds>(*status.time_limit));
    }
    const std::string line =
        fmt::format("{} {}{}  {}", spinner[static_cast<std::size_t>(elapsed / redraw_interval) % spinner.size()],
                    fraction && width >= least_width_for_bar ? format_bar(*fraction) : "", clock, status.text);
    // The line must fit, because a line that the terminal has wrapped cannot be redrawn.
    std::string_view fitting = trim(line);
    while (display_width(fitting) > width && contains(fitting, " ")) {
        fitting = trim(fitting.substr(0, fitting.rfind(' ')));
    }
    return std::string(fitting);
}

std::optional<LineStatus> StatusLine::exchange(std::optional<LineStatus> status) {
    const std::lock_guard lock(mutex_);
    status_.swap(status);
    show_change();
    return status;
}

void StatusLine::update(const std::string& text, std::optional<double> fraction) {
    const std::lock_guard lock(mutex_);
    const Clock::time_point started = status_ && !status_->text.empty() ? status_->started : Clock::now();
    status_ = LineStatus{.text = text, .fraction = fraction, .started = started};
    show_change();
}

void StatusLine::set_fraction(double fraction) {
    const std::lock_guard lock(mutex_);
    if (status_) {
        status_->fraction = fraction;
    }
}

void StatusLine::erase() {
    const std::lock_guard lock(mutex_);
    status_.reset();
    overwrite("");
}

void StatusLine::show_change() {
    draw();
    if (status_ && !std::exchange(has_thread_, true)) {
        // The thread inherits a mask that blocks every signal, so that it never takes one from the Watchdog.
        sigset_t all;
        sigset_t before;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        try {
            std::thread([this] { redraw_forever(); }).detach();
        } catch (const std::system_error&) {
            has_thread_ = false; // A line that does not move is no reason to fail the command.
        }
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }
    status_begun_.notify_one();
}

void StatusLine::draw() {
    constexpr std::size_t usual_width = 80;
    std::string line;
    if (status_) {
        const auto elapsed = std::chrono::floor<Duration>(Clock::now() - status_->started);
        // The last column stays empty, because some terminals start a new line when it is written.
        const std::size_t width = terminal_width(STDERR_FILENO).value_or(usual_width) - 1;
        line = elapsed >= status_->delay ? format_status_line(*status_, elapsed, width) : "";
    }
    if (line == drawn_) {
        return;
    }
    if (!is_foreground_process(user_process_)) {
        drawn_.clear(); // The shell has written its prompt since, and that must not be erased.
    } else if (is_terminal_ready()) {
        overwrite(line);
    }
}

void StatusLine::overwrite(const std::string& line) {
    if (line != drawn_) {
        const std::size_t leftover = display_width(drawn_) - std::min(display_width(drawn_), display_width(line));
        (void)write_all(STDERR_FILENO, "\r" + line + std::string(leftover, ' ') + (line.empty() ? "\r" : ""));
        drawn_ = line;
    }
}

void StatusLine::redraw_forever() {
    while (true) {
        std::this_thread::sleep_for(redraw_interval);
        std::unique_lock lock(mutex_);
        status_begun_.wait(lock, [this] { return status_.has_value(); });
        draw();
    }
}

} // namespace gpuvm::log
