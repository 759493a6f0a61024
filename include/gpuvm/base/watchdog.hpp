#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"

#include <functional>
#include <thread>

namespace gpuvm {

/// Turns SIGINT, SIGTERM, SIGHUP and --timeout into a request to stop, which the command meets at its next
/// `check_stop`. Create it before any other thread, since threads inherit its signal mask.
class Watchdog {
public:
    /// `give_up` must end the process. It is called if the command stays inside a call that cannot be interrupted.
    Watchdog(std::optional<Duration> timeout, std::function<void(const Error&)> give_up);
    Watchdog(const Watchdog&) = delete;
    Watchdog& operator=(const Watchdog&) = delete;
    ~Watchdog();

private:
    void watch(std::optional<Duration> timeout) const;

    std::function<void(const Error&)> give_up_;
    Fd signals_;
    Pipe finished_;
    std::thread thread_;
};

/// Marks the time during which the host may be half-changed. The watchdog then waits longer, and reports exit 6.
class ChangeInProgress {
public:
    ChangeInProgress();
    ChangeInProgress(const ChangeInProgress&) = delete;
    ChangeInProgress& operator=(const ChangeInProgress&) = delete;
    ~ChangeInProgress();

    /// Logs the step that begins now. Each step gets the whole of that longer wait.
    static void begin_step(const std::string& description);
};

/// Throws `interrupted` or `timeout` once a stop has been requested.
void check_stop();

/// Sleeps, with `check_stop` along the way.
void pause_for(Duration duration);

} // namespace gpuvm
