#include "gpuvm/base/watchdog.hpp"

#include "gpuvm/base/log.hpp"

#include <poll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace gpuvm {
namespace {

using namespace std::chrono_literals;

enum class Stop { none, signal, timeout };

std::atomic<Stop> requested{Stop::none};

/// The step of a change that is under way, if any.
class CurrentStep {
public:
    void set(std::optional<std::string> description) {
        const std::lock_guard lock(mutex_);
        description_ = std::move(description);
    }
    std::optional<std::string> get() {
        const std::lock_guard lock(mutex_);
        return description_;
    }

private:
    std::mutex mutex_;
    std::optional<std::string> description_;
} current_step;

constexpr Duration grace = 3s;
// A step may reset a card, or wait for its driver to start.
constexpr Duration grace_per_step = 60s;

Error stop_error() {
    if (requested == Stop::timeout) {
        return {codes::timeout, "the command ran out of time", "", "raise --timeout; -v shows what it was waiting for"};
    }
    return {codes::interrupted, "the command was interrupted by a signal", "", "run it again"};
}

/// The index of the first readable descriptor, or nothing once `limit` has passed.
std::optional<std::size_t> wait_readable(std::array<int, 2> fds, std::optional<Duration> limit) {
    const auto end = Clock::now() + limit.value_or(0s);
    do {
        std::array<pollfd, 2> polled{{{fds[0], POLLIN, 0}, {fds[1], POLLIN, 0}}};
        const Duration left = limit ? std::chrono::ceil<Duration>(end - Clock::now()) : 1h;
        if (poll(polled.data(), polled.size(), static_cast<int>(std::clamp<Duration>(left, 0s, 1h).count())) > 0) {
            return polled[0].revents != 0 ? 0 : 1;
        }
    } while (!limit || Clock::now() < end);
    return std::nullopt;
}

Fd take_signals() {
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

} // namespace

Watchdog::Watchdog(std::optional<Duration> timeout, std::function<void(const Error&)> give_up)
    : give_up_(std::move(give_up)), signals_(take_signals()), thread_([this, timeout] { watch(timeout); }) {}

Watchdog::~Watchdog() {
    finished_.write.close();
    thread_.join();
}

void Watchdog::watch(std::optional<Duration> timeout) const {
    const auto woken = wait_readable({finished_.read.get(), signals_.get()}, timeout);
    if (woken == 0) {
        return;
    }
    requested = woken ? Stop::signal : Stop::timeout;
    const auto finishes_within = [&](Duration limit) {
        return wait_readable({finished_.read.get(), -1}, limit).has_value();
    };
    for (auto step = current_step.get(); !finishes_within(step ? grace_per_step : grace);) {
        if (const auto now = current_step.get(); now != step) {
            step = now;
        } else if (step) {
            give_up_(
                {codes::unbind_stuck, fmt::format("the step '{}' has not ended", *step),
                 "libvirt may yet finish it, unless a driver is waiting for a process that opened the card just now",
                 "wait, or end the processes that dmesg names, or reboot; then run 'gpuvm recover'"});
        } else {
            give_up_(stop_error());
        }
    }
}

ChangeInProgress::ChangeInProgress() {
    current_step.set("store gpuvm's record");
}

ChangeInProgress::~ChangeInProgress() {
    current_step.set(std::nullopt);
}

void ChangeInProgress::begin_step(const std::string& description) {
    log::progress("{}", description);
    current_step.set(description);
}

void check_stop() {
    if (requested != Stop::none) {
        throw stop_error();
    }
}

void pause_for(Duration duration) {
    const auto end = Clock::now() + duration;
    for (check_stop(); Clock::now() < end; check_stop()) {
        std::this_thread::sleep_until(std::min(end, Clock::now() + 50ms));
    }
}

} // namespace gpuvm
