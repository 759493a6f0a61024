#pragma once

#include "probe/workers.hpp"

namespace gpuvm::probe {

/// The probe's children, each with at most one order and its deadline. A child is started by its first order, and anew
/// after it is lost.
class WorkerSupervisor {
public:
    /// A tester has the number of its GPU.
    using Member = std::size_t;
    static constexpr Member surveyor = protocol::most_devices;
    [[nodiscard]] static Member watcher(std::size_t device) { return surveyor + 1 + device; }

    /// With `watch_input`, `wait` throws when standard input ends.
    WorkerSupervisor(const protocol::Suite& suite, bool watch_input) : suite_(suite), watch_input_(watch_input) {}
    WorkerSupervisor(const WorkerSupervisor&) = delete;
    WorkerSupervisor& operator=(const WorkerSupervisor&) = delete;
    ~WorkerSupervisor();

    /// Children that start from now on know the next GPU by this address.
    void add_gpu(PciAddress address) { addresses_.push_back(address); }
    /// From its next start, that tester sees only the GPUs or the MIG instance in this list of UUIDs.
    void confine(Member member, const std::string& uuids);
    [[nodiscard]] bool has_process(unsigned pid) const;

    void give(Member member, const Order& order);
    [[nodiscard]] bool is_busy() const { return !deadlines_.empty(); }
    /// Ends those children, and with them their contexts.
    void dismiss(const std::vector<Member>& members);

    struct Reply {
        Member member;
        /// A child that crashed or hung has a Result with that fault. Any record but a Sample ends the order.
        protocol::Record record;
    };

    /// For the next replies. Some member must be busy.
    [[nodiscard]] std::vector<Reply> wait();

private:
    struct Deadline {
        Duration patience = {};
        Clock::time_point last_heard;
    };

    void collect(Member member, std::vector<Reply>& replies);

    const protocol::Suite& suite_;
    bool watch_input_;
    std::vector<PciAddress> addresses_;
    std::map<Member, Child> children_;
    std::map<Member, Deadline> deadlines_;
    std::map<Member, std::string> confinement_;
};

} // namespace gpuvm::probe
