#include "stream.hpp"

#include <thread>

namespace standin {
namespace {

double caller_clock = 0;

} // namespace

Stream::Stream() {
    std::thread([this] { serve(); }).detach();
}

void Stream::enqueue(std::function<void()> work, double seconds) {
    clock_ = clock() + seconds;
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    changed_.notify_all();
}

void Stream::drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return queue_.empty(); });
    advance_caller(clock_);
}

double Stream::clock() const {
    return std::max(clock_, caller_clock);
}

void Stream::delay_until(double time) {
    clock_ = std::max(clock_, time);
}

void Stream::advance_caller(double time) {
    caller_clock = std::max(caller_clock, time);
}

void Stream::serve() {
    std::unique_lock lock(mutex_);
    while (true) {
        changed_.wait(lock, [this] { return !queue_.empty(); });
        const auto work = queue_.front();
        lock.unlock();
        work();
        lock.lock();
        queue_.pop_front();
        changed_.notify_all();
    }
}

} // namespace standin
