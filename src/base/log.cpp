#include "gpuvm/base/log.hpp"

#include "base/status_line.hpp"
#include "gpuvm/base/file.hpp"
#include "gpuvm/base/terminal.hpp"
#include "gpuvm/base/text.hpp"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <mutex>

namespace gpuvm::log {
namespace {

/// Timers and bars stay hidden for this long.
constexpr Duration status_delay{1000};

Level threshold = Level::quiet;
bool is_line_open = false;
/// The status line is null unless progress goes to a terminal. It is never freed, since its thread runs until the exit.
StatusLine* status_line = nullptr;

/// Makes the logger on first use, because most commands log nothing when a script runs them.
spdlog::logger& logger() {
    static spdlog::logger instance = [] {
        spdlog::logger made("gpuvm", std::make_shared<spdlog::sinks::stderr_sink_mt>());
        made.set_level(spdlog::level::debug);
        made.set_pattern(threshold == Level::debug ? "%T.%e %v" : "%v");
        return made;
    }();
    return instance;
}

/// Logs a status for -v, unless it repeats the status before it.
void log_status_change(const std::string& text) {
    static std::mutex mutex;
    static std::string last_text;
    const std::lock_guard lock(mutex);
    if (std::exchange(last_text, text) != text && !text.empty()) {
        logger().log(spdlog::level::debug, spdlog::string_view_t(text));
    }
}

} // namespace

void set_level(Level level) {
    threshold = level;
    if (level == Level::progress && isatty(STDERR_FILENO) == 1) {
        status_line = std::make_unique<StatusLine>(getpid()).release();
    }
}

void write(Level level, std::string_view message) {
    if (level < threshold) {
        return;
    }
    std::string text = printable(message);
    if (status_line != nullptr) {
        status_line->erase();
        text = wrap_text(text, terminal_width(STDERR_FILENO));
    }
    logger().log(level == Level::debug ? spdlog::level::debug : spdlog::level::info, spdlog::string_view_t(text));
}

void status(std::string_view text, std::optional<double> fraction) {
    if (threshold == Level::debug) {
        log_status_change(printable(text));
    } else if (status_line != nullptr && text.empty()) {
        status_line->erase();
    } else if (status_line != nullptr) {
        status_line->update(printable(text), fraction);
    }
}

void start_timer(std::optional<Duration> limit) {
    if (status_line != nullptr) {
        status_line->exchange(LineStatus{.time_limit = limit, .delay = status_delay});
    }
}

ProgressBar::ProgressBar(std::string_view text, std::uint64_t total) : total_(total) {
    if (status_line == nullptr) {
        return;
    }
    if (auto earlier =
            status_line->exchange(LineStatus{.text = printable(text), .fraction = 0.0, .delay = status_delay})) {
        earlier_status_ = std::make_unique<LineStatus>(std::move(*earlier));
    }
}

ProgressBar::~ProgressBar() {
    if (status_line != nullptr) {
        status_line->exchange(earlier_status_ ? std::optional(std::move(*earlier_status_)) : std::nullopt);
    }
}

void ProgressBar::advance(std::uint64_t amount) {
    done_ += amount;
    if (status_line != nullptr && total_ > 0) {
        status_line->set_fraction(static_cast<double>(done_) / static_cast<double>(total_));
    }
}

void write_phase(std::string_view message) {
    if (status_line != nullptr) { // The status ends even if the message is dropped.
        status_line->exchange(std::nullopt);
    }
    pollfd errors{STDERR_FILENO, POLLOUT, 0};
    if (threshold <= Level::phase && poll(&errors, 1, 1000) > 0) {
        (void)write_all(STDERR_FILENO, std::exchange(is_line_open, false) ? "\n" : "");
        write(Level::phase, fmt::format("gpuvm: {}", message));
    }
}

void set_line_open(bool is_open) {
    is_line_open = is_open;
}

} // namespace gpuvm::log
