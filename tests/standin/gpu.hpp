#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

namespace standin {

inline constexpr std::size_t memory_bytes = std::size_t{6} << 20U;
/// Time is modelled from these rates, in bytes a second, so that results do not depend on the CPU's load.
inline constexpr double memory_rate = 10e9;
inline constexpr double achieved_share = 0.9;
inline constexpr double link_rate = 2e9;

/// One made-up GPU: its memory, and a thread that works through its stream behind the caller's back.
class Gpu {
public:
    explicit Gpu(int ordinal) : ordinal_(ordinal), thread_([this] { serve(); }) { thread_.detach(); }

    [[nodiscard]] int ordinal() const { return ordinal_; }

    /// Queues work that takes `seconds` on the modelled clock.
    void enqueue(std::function<void()> work, double seconds);
    void drain();
    /// When the work queued so far will have ended.
    [[nodiscard]] double clock() const { return clock_; }

    /// Null when memory is short.
    char* allocate(std::size_t bytes);
    bool free(char* pointer) { return allocations_.erase(pointer) == 1; }
    [[nodiscard]] std::size_t free_bytes() const;
    /// The bytes from `pointer` to the end of its allocation; 0 if it is in none.
    [[nodiscard]] std::size_t room_at(const char* pointer) const;

    void allow_peer(const Gpu* peer) { peers_.insert(peer); }
    void forbid_peer(const Gpu* peer) { peers_.erase(peer); }
    [[nodiscard]] bool reaches(const Gpu* peer) const { return peer == this || peers_.contains(peer); }

    /// Where this GPU's accesses to a peer's `pointer` land when the link is broken. Only this GPU sees them.
    char* dead_end(const char* pointer, std::size_t bytes);
    [[nodiscard]] bool has_dead_end(const char* pointer) const { return dead_ends_.contains(pointer); }

private:
    void serve();

    int ordinal_;
    double clock_ = 0;
    std::map<const char*, std::vector<char>> allocations_;
    std::map<const char*, std::vector<char>> dead_ends_;
    std::set<const Gpu*> peers_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> stream_;
    std::thread thread_;
};

} // namespace standin
