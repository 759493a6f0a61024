#include "gpuvm/base/process/watchdog.hpp"

#include "gpuvm/base/log.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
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

// timeout(1), sudo and systemd deliver one signal twice: to the process, and to its group.
constexpr Duration repeat_interval = 250ms;

/// Becomes readable when the watchdog has a new limit to keep. So it can sleep long in a command that only waits.
const Fd& alarm_clock() {
    static const Fd counter(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return counter;
}

void wake_watchdog() {
    eventfd_write(alarm_clock().get(), 1);
}

/// The request to stop, and what leads to one. Its mutex keeps a request that is withdrawn from being made again for
/// the old reason.
struct Triggers {
    std::mutex mutex;
    std::condition_variable requested;
    std::optional<Finding> reason;
    Moment deadline = never;
    Signals signals = Signals::heeded;
    /// Set during a grace period.
    std::optional<Duration> grace_period;
    std::optional<Moment> first_signal;
    /// A second signal has come, or the parent has gone.
    bool is_abandoned = false;
    /// When the present request was made.
    Moment stopped = never;

    void request(const Finding& why) {
        if (!reason) {
            reason = why;
            stopped = Clock::now();
            requested.notify_all();
            wake_watchdog();
        }
    }

    void withdraw() {
        reason.reset();
        stopped = never;
        wake_watchdog();
    }

    void throw_if_requested() const {
        if (reason) {
            throw Error(*reason, reason->code.exit);
        }
    }
} triggers;

Finding out_of_time() {
    return {codes::timeout, "the command ran out of time", "", "raise --timeout; -v shows what it was waiting for"};
}

Finding interruption() {
    return {codes::interrupted, "the command was interrupted by a signal", "", "run it again"};
}

Error stop_error() {
    const std::lock_guard lock(triggers.mutex);
    const Finding reason = triggers.reason.value_or(interruption());
    return {reason, reason.code.exit};
}

/// What the main thread is doing, as the watchdog sees it.
struct Activity {
    std::mutex mutex;
    /// Empty outside a change.
    std::optional<std::string> step;
    StepTimeout patience = StepTimeout::until_stopped;
    Moment since = {};
    /// Outside a change.
    Duration grace = 3s;
    bool stuck = false;
    std::function<void(bool)> mark_stuck;

    void begin(std::optional<std::string> next, StepTimeout next_patience) {
        const std::lock_guard lock(mutex);
        if (std::exchange(stuck, false)) {
            mark_stuck(false);
        }
        step = std::move(next);
        patience = next_patience;
        since = Clock::now();
        wake_watchdog();
    }
} activity;

/// Returns when the stop was requested.
Moment look_at_triggers(bool is_signalled, bool has_parent_gone) {
    const std::lock_guard lock(triggers.mutex);
    const Moment now = Clock::now();
    if (is_signalled || has_parent_gone) {
        const Moment first = triggers.first_signal.value_or(now);
        triggers.first_signal = first;
        triggers.is_abandoned = triggers.is_abandoned || has_parent_gone || now > first + repeat_interval;
        if (triggers.grace_period && !triggers.is_abandoned) {
            triggers.deadline = std::min(triggers.deadline, now + *triggers.grace_period);
        } else if (triggers.signals == Signals::heeded) {
            triggers.request(interruption());
        }
    }
    if (now >= triggers.deadline) {
        triggers.request(triggers.grace_period && triggers.first_signal ? interruption() : out_of_time());
    }
    return triggers.stopped;
}

Duration time_to_next_look() {
    const std::scoped_lock lock(activity.mutex, triggers.mutex);
    const Duration left = std::chrono::ceil<Duration>(triggers.deadline - Clock::now());
    return triggers.stopped == never ? std::clamp<Duration>(left, 0s, activity.step ? 1s : 1min) : 100ms;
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
    const bool overdue = (activity.patience == StepTimeout::limited || !awaited) && now > activity.since + step_limit;
    if (!activity.stuck && (overdue || (awaited && now > counted_from + grace_per_step))) {
        request_stop(out_of_time());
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
    std::array<pollfd, 4> polled{{{finished_.read.get(), POLLIN, 0},
                                  {signals_.get(), POLLIN, 0},
                                  {options_.parent, POLLIN, 0},
                                  {alarm_clock().get(), POLLIN, 0}}};
    auto& [finished, signal, parent, alarm] = polled;
    while (true) {
        poll(polled.data(), polled.size(), static_cast<int>(time_to_next_look().count()));
        if (finished.revents != 0) {
            return;
        }
        eventfd_t wakes = 0;
        eventfd_read(alarm.fd, &wakes);
        if (signalfd_siginfo taken{}; signal.revents != 0 && read(signal.fd, &taken, sizeof taken) < 0) {
            signal.fd = -1;
        }
        const bool was_awaited = parent.fd >= 0 || options_.parent < 0;
        parent.fd = parent.revents != 0 ? -1 : parent.fd;
        look_at_activity(options_, look_at_triggers(signal.revents != 0, parent.revents != 0),
                         was_awaited && parent.revents == 0);
    }
}

ChangeInProgress::ChangeInProgress(std::function<void(bool)> mark_stuck) {
    activity.mark_stuck = std::move(mark_stuck);
    activity.begin("write the journal", StepTimeout::until_stopped);
}

ChangeInProgress::~ChangeInProgress() {
    activity.begin(std::nullopt, StepTimeout::until_stopped);
}

void ChangeInProgress::begin_step(const std::string& description, StepTimeout patience) {
    log::progress("{}", description);
    activity.begin(description, patience);
}

void check_stop() {
    const std::lock_guard lock(triggers.mutex);
    triggers.throw_if_requested();
}

void request_stop(const Finding& reason) {
    const std::lock_guard lock(triggers.mutex);
    triggers.request(reason);
}

std::optional<Finding> cancellation() {
    const std::lock_guard lock(triggers.mutex);
    return triggers.first_signal ? std::optional(interruption()) : std::nullopt;
}

void extend_grace(Duration grace) {
    const std::lock_guard lock(activity.mutex);
    activity.grace = grace;
}

void carry_on(Duration limit, Signals signals) {
    const std::lock_guard lock(triggers.mutex);
    triggers.deadline = Clock::now() + limit;
    triggers.signals = signals;
    triggers.grace_period.reset();
    triggers.withdraw();
}

void begin_grace_period(Duration length) {
    const std::lock_guard lock(triggers.mutex);
    const Moment end = Clock::now() + length;
    triggers.deadline = triggers.reason || triggers.first_signal ? end : std::max(triggers.deadline, end);
    triggers.signals = Signals::heeded;
    triggers.grace_period = length;
    triggers.withdraw();
    if (triggers.is_abandoned) {
        triggers.request(interruption());
    }
}

void pause_for(Duration duration) {
    std::unique_lock lock(triggers.mutex);
    triggers.requested.wait_for(lock, duration, [] { return triggers.reason.has_value(); });
    triggers.throw_if_requested();
}

} // namespace gpuvm
