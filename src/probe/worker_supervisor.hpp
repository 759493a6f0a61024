#pragma once

#include "probe/workers.hpp"

namespace gpuvm::probe {

/// The probe's children, each with at most one order and its deadline. A child is started by its first order, and anew
/// after it is lost.
class WorkerSupervisor {
public:
    /// A tester has the number of its GPU.
    using WorkerId = std::size_t;
    static constexpr WorkerId nvml_worker = protocol::most_devices;
    [[nodiscard]] static WorkerId health_monitor(std::size_t device) { return nvml_worker + 1 + device; }

    /// With `watch_input`, `wait` throws when standard input ends.
    WorkerSupervisor(const protocol::Suite& suite, bool watch_input) : suite_(suite), watch_input_(watch_input) {}
    WorkerSupervisor(const WorkerSupervisor&) = delete;
    WorkerSupervisor& operator=(const WorkerSupervisor&) = delete;
    ~WorkerSupervisor();

    /// Children that start from now on know the next GPU by this address.
    void add_gpu(PciAddress address) { addresses_.push_back(address); }
    /// From its next start, that tester sees only the GPUs or the MIG instance in this list of UUIDs.
    void restrict_devices(WorkerId worker, const std::string& uuids);
    [[nodiscard]] bool has_process(unsigned pid) const;

    void send(WorkerId worker, const WorkerRequest& request);
    [[nodiscard]] bool is_busy() const { return !deadlines_.empty(); }
    /// Ends those children, and with them their contexts.
    void stop(const std::vector<WorkerId>& workers);

    struct Reply {
        WorkerId worker;
        /// A child that crashed or hung has a Result with that fault. Any record but a Sample ends the order.
        protocol::Record record;
    };

    /// For the next replies. Some member must be busy.
    [[nodiscard]] std::vector<Reply> wait();

private:
    struct Deadline {
        Duration limit = {};
        Clock::time_point last_reply;
    };

    void collect(WorkerId worker, std::vector<Reply>& replies);

    const protocol::Suite& suite_;
    bool watch_input_;
    std::vector<PciAddress> addresses_;
    std::map<WorkerId, ChildProcess> children_;
    std::map<WorkerId, Deadline> deadlines_;
    std::map<WorkerId, std::string> visible_devices_;
};

} // namespace gpuvm::probe
