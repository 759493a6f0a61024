#include "worker/pacer.hpp"

#include "gpuvm/channel/backoff.hpp"
#include "gpuvm/channel/futex.hpp"

#include <thread>
#include <utility>

namespace gpuvm::worker {
namespace {

using namespace std::chrono_literals;

/// A stream may have as many unfinished launches as it has lately finished in this time.
constexpr auto queue_period = 4ms;
/// With two launches, the card has the next one when it has finished the first.
constexpr std::size_t shortest_queue = 2;
constexpr std::size_t longest_queue = 128;
/// A mark takes room in the driver's queue, which a program may need for the work behind a stream's wait.
constexpr std::size_t most_marks = longest_queue + 32;

// Unfinished work may be waiting for a later call of the program. So a full queue stops no launch once the card has
// had nothing to run for the first time, or has finished nothing for the second.
constexpr auto idle_patience = 20ms;
constexpr auto busy_patience = 1s;

constexpr channel::Pace room_pace{200us, 16, 200us};
constexpr std::chrono::nanoseconds shortest_report_pause = 200us;
constexpr std::chrono::nanoseconds longest_report_pause = 2ms;

void pass_gate(Gate& gate) {
    if (gate.is_closed.load(std::memory_order_relaxed) != 0) {
        ++gate.waiters;
        while (gate.is_closed != 0) {
            channel::futex_wait(gate.is_closed, 1);
        }
        gate.has_launched = true;
        --gate.waiters;
    }
    gate.has_launched.store(true, std::memory_order_relaxed);
}

} // namespace

bool Pacer::Lane::is_full() const {
    return marks.size() >= std::min(shortest_queue + std::max(reached, reached_before), longest_queue);
}

void Pacer::connect(Turns& turns) {
    turns_ = &turns;
    std::thread([this] { report(); }).detach();
}

Pacer::Pass Pacer::enter(Call call, const Word* arguments) {
    switch (call) {
    case Call::cuLaunchKernel:
    case Call::cuLaunchCooperativeKernel:
        return enter_launch(arguments[8]);
    case Call::cuLaunchKernelEx:
        return enter_launch(from_word<const cuda::LaunchConfig*>(arguments[0])->stream);
    case Call::cuGraphLaunch:
        return enter_launch(arguments[1]);
    case Call::cuLaunchHostFunc:
    case Call::cuStreamAddCallback:
    case Call::cuStreamWaitEvent:
    case Call::cuStreamWaitValue32_v2:
    case Call::cuStreamWaitValue64_v2:
        return enter_stream(Role::delay, arguments[0]);
    case Call::cuMemcpyHtoDAsync_v2:
    case Call::cuMemcpyDtoHAsync_v2:
        return enter_stream(Role::delay, arguments[3]);
    case Call::cuCtxDestroy_v2:
    case Call::cuDevicePrimaryCtxRelease_v2:
    case Call::cuDevicePrimaryCtxReset_v2:
        return enter_context_end();
    default:
        return {};
    }
}

Pacer::Pass Pacer::enter_launch(Word stream) {
    if (turns_ != nullptr) {
        turns_->has_launched.store(true, std::memory_order_relaxed);
    }
    return enter_stream(Role::launch, stream);
}

Pacer::Pass Pacer::enter_stream(Role role, Word stream) {
    if (!is_watched()) {
        return {};
    }
    // A captured call does not run now, and a mark behind it would become a part of the program's graph.
    int capture = 0;
    Word context = 0;
    unsigned ordinal = 0;
    if (driver_(Call::cuStreamIsCapturing, stream, &capture) != cuda::success || capture != 0 ||
        driver_(Call::cuCtxGetCurrent, &context) != cuda::success ||
        driver_(Call::cuCtxGetDevice, &ordinal) != cuda::success || ordinal >= turns_->gates.size()) {
        return {};
    }
    Gate& gate = turns_->gates.at(ordinal);
    if (role == Role::launch) {
        wait_for_room({context, stream});
        pass_gate(gate);
    }
    return {*this, role, context, stream, &gate};
}

Pacer::Pass Pacer::enter_context_end() {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, lane] : std::exchange(lanes_, {})) {
        for (const Mark& mark : lane.marks) {
            driver_(Call::cuEventDestroy_v2, mark.event);
        }
    }
    for (const auto& [context, events] : std::exchange(spare_events_, {})) {
        for (const Word event : events) {
            driver_(Call::cuEventDestroy_v2, event);
        }
    }
    ++ending_contexts_;
    return {*this, Role::context_end};
}

void Pacer::leave(const Pass& pass) {
    const std::lock_guard lock(mutex_);
    ending_contexts_ -= pass.role_ == Role::context_end ? 1 : 0;
    if (pass.role_ == Role::context_end || ending_contexts_ != 0) {
        return;
    }
    if (lanes_.empty()) {
        last_progress_ = last_busy_ = Clock::now();
        has_lanes_.notify_one();
    }
    Lane& lane = lanes_[{pass.context_, pass.stream_}];
    lane.gate = pass.gate_;
    if (lane.marks.size() >= most_marks) {
        return;
    }
    std::vector<Word>& spare = spare_events_[pass.context_];
    if (Word event = 0;
        spare.empty() && driver_(Call::cuEventCreate, &event, cuda::event_without_timing) == cuda::success) {
        spare.push_back(event);
    }
    if (!spare.empty() && driver_(Call::cuEventRecord, spare.back(), pass.stream_) == cuda::success) {
        lane.marks.push_back({spare.back(), pass.role_});
        spare.pop_back();
    }
}

void Pacer::wait_for_room(const LaneKey& key) {
    for (channel::Backoff backoff(room_pace); is_watched(); backoff.pause()) {
        const std::lock_guard lock(mutex_);
        const auto lane = lanes_.find(key);
        if (lane == lanes_.end() || !lane->second.is_full()) {
            return;
        }
        const Clock::time_point now = Clock::now();
        look(now);
        if (!lane->second.is_full() || now - last_progress_ > busy_patience ||
            now - std::max(last_progress_, last_busy_) > idle_patience) {
            return;
        }
    }
}

/// Removes the marks that the card has reached. After a kernel's fault, that is all of them.
void Pacer::look(Clock::time_point now) {
    for (auto& [key, lane] : lanes_) {
        if (const auto age = now - lane.period_start; age >= queue_period) {
            lane.reached_before = age < 2 * queue_period ? lane.reached : 0;
            lane.reached = 0;
            lane.period_start = now;
        }
        while (!lane.marks.empty() && driver_(Call::cuEventQuery, lane.marks.front().event) != cuda::not_ready) {
            spare_events_[key.first].push_back(lane.marks.front().event);
            lane.marks.pop_front();
            ++lane.reached;
            last_progress_ = now;
        }
        last_busy_ = lane.is_busy() ? now : last_busy_;
    }
}

/// Only this thread sets `is_busy`, at times that do not depend on the launches. So the service sees a fair sample.
void Pacer::report() {
    for (std::unique_lock lock(mutex_);; lock.lock()) {
        const Clock::time_point now = Clock::now();
        look(now);
        std::erase_if(lanes_, [](const auto& entry) {
            return entry.second.marks.empty() && entry.second.reached + entry.second.reached_before == 0;
        });
        for (Gate& gate : turns_->gates) {
            const auto is_busy = [&](const auto& entry) {
                return entry.second.gate == &gate && entry.second.is_busy();
            };
            gate.is_busy.store(std::ranges::any_of(lanes_, is_busy), std::memory_order_relaxed);
        }
        const auto pause = std::clamp((now - last_progress_) / 64, shortest_report_pause, longest_report_pause);
        has_lanes_.wait(lock, [this] { return !lanes_.empty(); });
        lock.unlock();
        std::this_thread::sleep_for(pause);
    }
}

} // namespace gpuvm::worker
