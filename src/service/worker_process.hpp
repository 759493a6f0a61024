#pragma once

#include "service/child.hpp"
#include "service/memory_file.hpp"
#include "service/mps.hpp"
#include "service/time_keeper.hpp"

/// Both sides of `gpuvm-share worker`.
namespace gpuvm::service {

class WorkerProcess {
public:
    /// The worker joins `mps` unless that is null. Throws `system-error`, or `not-shareable` if MPS does not run.
    WorkerProcess(const Sandbox& sandbox, const MemoryFile& file, std::size_t slot, const Fd& ledger,
                  const TimeClaim& claim, std::shared_ptr<Mps> mps);
    WorkerProcess(const WorkerProcess&) = delete;
    WorkerProcess& operator=(const WorkerProcess&) = delete;
    ~WorkerProcess() { kill(); }

    [[nodiscard]] const Child& child() const { return *child_; }
    /// Kills the worker. Under MPS that happens a moment later, once its kernels have been stopped.
    void kill();
    /// Returns whether the worker has sent a request for a measurement, and takes that request off the socket.
    [[nodiscard]] bool take_request() const;
    /// Returns the lines that the worker has written since the last call. What does not fit in its pipe is lost.
    [[nodiscard]] std::string take_output();
    /// Explains a status from waitpid. Call `take_output` first.
    [[nodiscard]] Farewell explain_death(int wait_status) const;

private:
    Pipe output_;
    TurnPage turns_;
    std::shared_ptr<Mps> mps_;
    unsigned mps_end_count_;
    std::shared_ptr<Child> child_;
    bool is_killed_ = false;
    std::string last_line_;
};

/// Confines this process and serves a slot. Returns the exit status if it cannot start.
[[nodiscard]] int run_worker(const std::vector<std::string>& arguments);

} // namespace gpuvm::service
