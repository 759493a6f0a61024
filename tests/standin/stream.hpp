#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace standin {

/// A thread that works through its queue behind the caller's back. It is never destroyed.
/// Time is modelled, so that rates do not depend on the CPU's load.
class Stream {
public:
    Stream();

    /// Queues work that takes `seconds` on the modelled clock.
    void enqueue(std::function<void()> work, double seconds);
    void drain();
    /// When the work queued so far will have ended.
    [[nodiscard]] double clock() const;
    void delay_until(double time);

    /// The caller has waited until then.
    static void advance_caller(double time);

private:
    void serve();

    double clock_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> queue_;
};

} // namespace standin
