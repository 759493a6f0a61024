#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"

#include <functional>
#include <optional>
#include <thread>

namespace gpuvm {

/// Blocks SIGINT, SIGTERM and SIGHUP, and returns a descriptor from which to read them.
[[nodiscard]] Fd take_stop_signals();

/// Turns those signals and --timeout into a request to stop, which the command meets at its next `check_stop`.
/// Create it before any other thread, since threads inherit its signal mask.
class Watchdog {
public:
    struct Options {
        std::optional<Duration> timeout;
        /// A descriptor that becomes readable once nobody waits for the command. That is a request to stop too.
        int parent = -1;
        /// Must end the process. Called if the command stays inside a call that cannot be interrupted.
        std::function<void(const Error&)> give_up;
        /// Called instead during a change, which has to go on and undo itself if the call ever returns.
        std::function<void(const Error&)> report_stuck;
    };

    explicit Watchdog(Options options);
    Watchdog(const Watchdog&) = delete;
    Watchdog& operator=(const Watchdog&) = delete;
    ~Watchdog();

private:
    void watch() const;

    Options options_;
    Fd signals_;
    Pipe finished_;
    std::thread thread_;
};

/// A step that moves a driver has a time limit even without --timeout, since it can hang for ever.
enum class StepTimeout { until_stopped, limited };

/// Marks the time during which the host may be half-changed. The watchdog then waits longer, and reports exit 6.
class ChangeInProgress {
public:
    /// `mark_stuck` is called with true when the watchdog gives up on a step, and with false if the step then ends.
    explicit ChangeInProgress(std::function<void(bool)> mark_stuck);
    ChangeInProgress(const ChangeInProgress&) = delete;
    ChangeInProgress& operator=(const ChangeInProgress&) = delete;
    ~ChangeInProgress();

    /// Logs the step that begins now. Each step gets the whole of that longer wait.
    static void begin_step(const std::string& description, StepTimeout patience);
};

/// Once a stop has been requested, throws `interrupted`, `timeout`, or the reason that `request_stop` got.
void check_stop();
/// Lets another thread stop the command. An earlier request wins.
void request_stop(const Finding& reason);
/// `interrupted`, if a signal has come or the parent has gone. Withdrawing the request does not change that.
[[nodiscard]] std::optional<Finding> cancellation();
/// For a command that has things to remove: from here on the watchdog lets a call take this long after a stop, before
/// it gives up on the command.
void extend_grace(Duration grace);

enum class Signals { heeded, ignored };

/// For a command that has something left to do whatever has stopped it: withdraws any request to stop, and puts `limit`
/// in place of --timeout.
void carry_on(Duration limit, Signals signals);

/// For work that is worth finishing, such as fetching results: withdraws any request to stop. The work gets at least
/// `length`, also past --timeout, and at most `length` after the first signal. A second signal stops it at once, and so
/// does the end of the parent.
void begin_grace_period(Duration length);

/// Sleeps, and throws as `check_stop` does as soon as a stop is requested.
void pause_for(Duration duration);

} // namespace gpuvm
