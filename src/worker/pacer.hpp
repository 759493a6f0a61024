#pragma once

#include "gpuvm/worker/turns.hpp"
#include "worker/driver.hpp"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

namespace gpuvm::worker {

/// The worker's part in dividing a card's time. It does nothing until the service watches the worker.
///
/// Then an event, a *mark*, follows each launch. The marks tell the service whether the worker keeps the card busy. A
/// launch waits while its stream has more than a few milliseconds of work, and while it is another guest's turn.
class Pacer {
    using Clock = std::chrono::steady_clock;

    enum class Role : std::uint8_t {
        none,
        /// The call gives the card work.
        launch,
        /// The call makes its stream wait for something else than the card's cores, such as a host function.
        delay,
        /// The call may destroy a context, and the marks with it.
        context_end,
    };

public:
    /// Must live until its call has returned.
    class Pass {
    public:
        Pass(const Pass&) = delete;
        Pass& operator=(const Pass&) = delete;
        ~Pass() {
            if (role_ != Role::none) {
                pacer_->leave(*this);
            }
        }

    private:
        friend Pacer;
        Pass() = default;
        Pass(Pacer& pacer, Role role, Word context = 0, Word stream = 0, Gate* gate = nullptr)
            : pacer_(&pacer), role_(role), context_(context), stream_(stream), gate_(gate) {}

        Pacer* pacer_ = nullptr;
        Role role_ = Role::none;
        Word context_ = 0;
        Word stream_ = 0;
        Gate* gate_ = nullptr;
    };

    explicit Pacer(const Driver& driver) : driver_(driver) {}

    /// Starts to follow the service, with a thread that never ends. The pacer must never be destroyed afterwards.
    void connect(Turns& turns);

    /// Call this before any call of the driver, with the arguments as the driver gets them. It may wait.
    [[nodiscard]] Pass enter(Call call, const Word* arguments);
    /// Call this before a library's function that may launch kernels on that stream of the current context.
    [[nodiscard]] Pass enter_launch(Word stream);

private:
    struct Mark {
        Word event;
        Role role;
    };

    /// The unfinished work of one stream.
    struct Lane {
        Gate* gate = nullptr;
        std::deque<Mark> marks;
        /// How many marks were reached in the present period, and in the one before it.
        std::size_t reached = 0;
        std::size_t reached_before = 0;
        Clock::time_point period_start;

        [[nodiscard]] bool is_busy() const { return !marks.empty() && marks.front().role == Role::launch; }
        [[nodiscard]] bool is_full() const;
    };
    /// A context and a stream.
    using LaneKey = std::pair<Word, Word>;

    [[nodiscard]] bool is_watched() const {
        return turns_ != nullptr && turns_->is_watched.load(std::memory_order_relaxed);
    }
    [[nodiscard]] Pass enter_stream(Role role, Word stream);
    [[nodiscard]] Pass enter_context_end();
    void leave(const Pass& pass);
    void wait_for_room(const LaneKey& key);
    void look(Clock::time_point now);
    [[noreturn]] void report();

    const Driver& driver_;
    Turns* turns_ = nullptr;

    std::mutex mutex_;
    std::condition_variable has_lanes_;
    std::map<LaneKey, Lane> lanes_;
    /// The events that are not in use, for each context.
    std::map<Word, std::vector<Word>> spare_events_;
    std::size_t ending_contexts_ = 0;
    Clock::time_point last_progress_;
    Clock::time_point last_busy_;
};

} // namespace gpuvm::worker
