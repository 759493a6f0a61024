#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

/// The stand-in's CUDA streams.
namespace standin {

/// A thread that runs queued work in the background. It is never destroyed. Time is modelled, so that rates do not
/// depend on the CPU's load.
class Stream {
public:
    Stream();

    /// Queues work that takes `seconds` on the modelled clock.
    void enqueue(std::function<void()> work, double seconds);
    void drain();
    /// Returns the modelled time at which the work queued so far will have ended.
    [[nodiscard]] double clock() const;
    void delay_until(double time);

    /// Records that the calling thread has waited until that modelled time.
    static void advance_caller(double time);

private:
    void serve();

    double clock_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> queue_;
};

} // namespace standin
