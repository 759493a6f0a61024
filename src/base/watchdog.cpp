#include "gpuvm/base/watchdog.hpp"

#include "gpuvm/base/log.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace gpuvm {
namespace {

using namespace std::chrono_literals;
using Moment = Clock::time_point;

// A step may reset a card, wait for its driver to start, or pin all of a guest's memory.
constexpr Duration grace_per_step = 1min;
constexpr Duration step_limit = 2min;
constexpr Moment never = Moment::max() - 1h;

enum class Stop { none, signal, timeout };

std::atomic<Stop> requested{Stop::none};

/// What leads to a request. Its mutex keeps one that is withdrawn from being made again for the old reason.
struct Triggers {
    std::mutex mutex;
    Moment deadline = never;
    Signals signals = Signals::heeded;
    /// When the watchdog first saw the present request.
    Moment stopped = never;
} triggers;

void request(Stop reason) {
    Stop none = Stop::none;
    requested.compare_exchange_strong(none, reason);
}

Error stop_error() {
    if (requested == Stop::timeout) {
        return {codes::timeout, "the command ran out of time", "", "raise --timeout; -v shows what it was waiting for"};
    }
    return {codes::interrupted, "the command was interrupted by a signal", "", "run it again"};
}

/// What the main thread is doing, as the watchdog sees it.
struct Activity {
    std::mutex mutex;
    /// Empty outside a change.
    std::optional<std::string> step;
    Patience patience = Patience::until_stopped;
    Moment since = {};
    /// Outside a change.
    Duration grace = 3s;
    bool stuck = false;
    std::function<void(bool)> mark_stuck;

    void begin(std::optional<std::string> next, Patience next_patience) {
        const std::lock_guard lock(mutex);
        if (std::exchange(stuck, false)) {
            mark_stuck(false);
        }
        step = std::move(next);
        patience = next_patience;
        since = Clock::now();
    }
} activity;

/// Returns when the stop was requested.
Moment look_at_triggers(bool is_signalled) {
    const std::lock_guard lock(triggers.mutex);
    if (is_signalled && triggers.signals == Signals::heeded) {
        request(Stop::signal);
    }
    if (Clock::now() >= triggers.deadline) {
        request(Stop::timeout);
    }
    triggers.stopped = requested == Stop::none ? never : std::min(triggers.stopped, Clock::now());
    return triggers.stopped;
}

Duration time_to_next_look() {
    const std::lock_guard lock(triggers.mutex);
    const Duration left = std::chrono::ceil<Duration>(triggers.deadline - Clock::now());
    return triggers.stopped == never ? std::clamp<Duration>(left, 0s, 1s) : 100ms;
}

void look_at_activity(const Watchdog::Options& options, Moment stopped, bool awaited) {
    const std::lock_guard lock(activity.mutex);
    const Moment now = Clock::now();
    const Moment counted_from = std::max(stopped, activity.since);
    if (!activity.step) {
        if (now > counted_from + activity.grace) {
            options.give_up(stop_error());
        }
        return;
    }
    // With nobody left to stop this command, others would wait for its lock for ever.
    const bool overdue = (activity.patience == Patience::limited || !awaited) && now > activity.since + step_limit;
    if (!activity.stuck && (overdue || (awaited && now > counted_from + grace_per_step))) {
        request(Stop::timeout);
        activity.stuck = true;
        activity.mark_stuck(true);
        options.report_stuck(
            {codes::unbind_stuck, fmt::format("the step '{}' has not ended", *activity.step),
             "a driver may be waiting for a process that opened the card just now; gpuvm stays in the background, and "
             "undoes the change if the step ends, unless it has started the guest",
             "wait, or end the processes that dmesg names, or reboot; then run 'gpuvm recover'"});
    }
}

} // namespace

Fd take_stop_signals() {
    sigset_t set;
    sigemptyset(&set);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        struct sigaction current {};
        sigaction(number, nullptr, &current);
        if (current.sa_handler != SIG_IGN) { // as under nohup
            sigaddset(&set, number);
        }
    }
    pthread_sigmask(SIG_BLOCK, &set, nullptr);
    return Fd(signalfd(-1, &set, SFD_CLOEXEC));
}

Watchdog::Watchdog(Options options) : options_(std::move(options)), signals_(take_stop_signals()) {
    triggers.deadline = options_.timeout ? Clock::now() + *options_.timeout : never;
    thread_ = std::thread([this] { watch(); });
}

Watchdog::~Watchdog() {
    finished_.write.close();
    thread_.join();
}

void Watchdog::watch() const {
    std::array<pollfd, 3> polled{
        {{finished_.read.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}, {options_.parent, POLLIN, 0}}};
    auto& [finished, signal, parent] = polled;
    while (true) {
        poll(polled.data(), polled.size(), static_cast<int>(time_to_next_look().count()));
        if (finished.revents != 0) {
            return;
        }
        if (signalfd_siginfo taken{}; signal.revents != 0 && read(signal.fd, &taken, sizeof taken) < 0) {
            signal.fd = -1;
        }
        const bool was_awaited = parent.fd >= 0 || options_.parent < 0;
        parent.fd = parent.revents != 0 ? -1 : parent.fd;
        look_at_activity(options_, look_at_triggers(signal.revents != 0 || parent.revents != 0),
                         was_awaited && parent.revents == 0);
    }
}

ChangeInProgress::ChangeInProgress(std::function<void(bool)> mark_stuck) {
    activity.mark_stuck = std::move(mark_stuck);
    activity.begin("write the journal", Patience::until_stopped);
}

ChangeInProgress::~ChangeInProgress() {
    activity.begin(std::nullopt, Patience::until_stopped);
}

void ChangeInProgress::begin_step(const std::string& description, Patience patience) {
    log::progress("{}", description);
    activity.begin(description, patience);
}

void check_stop() {
    if (requested != Stop::none) {
        throw stop_error();
    }
}

void extend_grace(Duration grace) {
    const std::lock_guard lock(activity.mutex);
    activity.grace = grace;
}

void carry_on(Duration limit, Signals signals) {
    const std::lock_guard lock(triggers.mutex);
    triggers.deadline = Clock::now() + limit;
    triggers.signals = signals;
    triggers.stopped = never;
    requested = Stop::none;
}

void pause_for(Duration duration) {
    const auto end = Clock::now() + duration;
    for (check_stop(); Clock::now() < end; check_stop()) {
        std::this_thread::sleep_until(std::min(end, Clock::now() + 50ms));
    }
}

} // namespace gpuvm
