#pragma once

#include "probe/workers.hpp"

/// Starts the probe's workers, and stops those that miss their deadlines.
namespace gpuvm::probe {

/// Owns the probe's worker processes. Each has at most one open request, with a deadline. A worker is started by its
/// first request, and is started again by the next request after it has crashed or hung.
class WorkerSupervisor {
public:
    /// Identifies a worker. The ID of a CUDA worker is the index of its GPU.
    using WorkerId = std::size_t;
    static constexpr WorkerId nvml_worker = protocol::max_devices;
    [[nodiscard]] static WorkerId health_monitor(std::size_t device) { return nvml_worker + 1 + device; }

    /// With `watch_input`, `wait` throws when standard input ends.
    WorkerSupervisor(const protocol::Suite& suite, bool watch_input) : suite_(suite), watch_input_(watch_input) {}
    WorkerSupervisor(const WorkerSupervisor&) = delete;
    WorkerSupervisor& operator=(const WorkerSupervisor&) = delete;
    ~WorkerSupervisor();

    /// Appends a GPU to the list of addresses that workers get when they start.
    void add_gpu(PciAddress address) { addresses_.push_back(address); }
    /// Stops a CUDA worker. From its next start, it sees only the GPUs or the MIG instance in this list of UUIDs.
    void restrict_devices(WorkerId worker, const std::string& uuids);
    [[nodiscard]] bool has_process(unsigned pid) const;

    /// Sends a request to a worker, and starts the worker first if it is not running.
    void send(WorkerId worker, const WorkerRequest& request);
    [[nodiscard]] bool is_busy() const { return !deadlines_.empty(); }
    /// Ends those workers, and with them their CUDA contexts.
    void stop(const std::vector<WorkerId>& workers);

    struct Reply {
        WorkerId worker;
        /// What the worker sent. A worker that crashed or hung gives a Result with that fault. Any record but a Sample
        /// ends the request.
        protocol::Record record;
    };

    /// Waits for the next replies. Some worker must have an open request.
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
