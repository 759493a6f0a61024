#pragma once

#include "gpuvm/sharing/service_status.hpp"
#include "service/child.hpp"
#include "service/sandbox.hpp"

#include <deque>
#include <map>
#include <memory>

/// The service's side of NVIDIA's Multi-Process Service (MPS), which lets the kernels of several workers overlap.
namespace gpuvm::service {

/// MPS for the shares that have one set of cards. It is started again after each failure, and never waited for.
///
/// MPS serves one user, so all its workers have that user, and one compiler cache.
class Mps {
public:
    Mps(Path folder, uid_t user, const std::vector<sharing::HostCard>& cards, const Poller& poller);
    Mps(const Mps&) = delete;
    Mps& operator=(const Mps&) = delete;
    ~Mps() { stop(); }

    [[nodiscard]] uid_t user() const { return user_; }
    /// Returns why MPS does not run, with the fix. It is empty while MPS runs, and during its first start.
    [[nodiscard]] const std::string& fault() const { return fault_; }
    /// Returns whether a new worker should wait. A worker that starts before MPS would silently run without it.
    [[nodiscard]] bool is_starting() const { return !is_ready_ && (process_ || fault_.empty() || is_restart_); }

    /// Returns a worker's sandbox, changed so that the worker joins MPS. Throws `not-shareable` if MPS does not run.
    [[nodiscard]] Sandbox joined(Sandbox sandbox) const;
    /// Makes a worker end when MPS does, since its contexts are then lost.
    void adopt(const std::shared_ptr<Child>& worker);
    /// Has MPS stop the worker's kernels, and then kills it. A client that dies with running kernels breaks MPS.
    void dismiss(std::shared_ptr<Child> worker);
    /// Returns how often MPS has ended.
    [[nodiscard]] unsigned end_count() const { return end_count_; }

    /// Reads what the process has sent, and starts or gives it up when that is due.
    void supervise(Clock::time_point now);

private:
    void start(Clock::time_point now);
    void receive(Clock::time_point now);
    void ask_to_dismiss(Clock::time_point now);
    void fail(std::string fault, Clock::time_point now);
    void stop();

    Path folder_;
    uid_t user_;
    std::vector<sharing::HostCard> cards_;
    const Poller* poller_;
    std::optional<CompilerCache> cache_;
    std::optional<UserTmpfs> pipes_;
    std::optional<Child> process_;
    bool is_ready_ = false;
    /// MPS has run until its last end, so the next start will probably succeed.
    bool is_restart_ = false;
    std::string fault_;
    unsigned end_count_ = 0;
    std::vector<std::weak_ptr<Child>> workers_;
    std::deque<std::shared_ptr<Child>> leaving_;
    /// This has a value while the process owes an answer.
    std::optional<Clock::time_point> deadline_;
    Clock::time_point last_start_;
    Clock::time_point next_start_;
    Duration retry_pause_{0};
};

/// Keeps each Mps for as long as a share or a worker holds it.
class MpsPool {
public:
    MpsPool(Path folder, const Poller& poller) : folder_(std::move(folder)), poller_(&poller) {}

    /// Returns the MPS for exactly these cards, in any order.
    [[nodiscard]] std::shared_ptr<Mps> for_cards(const std::vector<sharing::HostCard>& cards);
    void supervise(Clock::time_point now);

private:
    Path folder_;
    const Poller* poller_;
    std::map<std::set<std::string>, std::shared_ptr<Mps>> by_uuids_;
};

} // namespace gpuvm::service
