#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

#include <sys/types.h>

#include <functional>

/// The probe's child processes, and the pipes to them.
namespace gpuvm::probe {

/// A forked process that may load NVIDIA's libraries, and so may hang or crash. It dies with its parent. It receives
/// requests, which are plain structs, and answers with records.
class ChildProcess {
public:
    /// The child's own ends of the pipes.
    class Channel {
    public:
        /// Waits for the next request. Returns false once the parent has closed its end.
        template <typename WorkerRequest>
        [[nodiscard]] bool receive(WorkerRequest& request) const {
            return receive_bytes(&request, sizeof request);
        }
        void emit(const protocol::Record& record) const;

    private:
        friend class ChildProcess;
        Channel(int requests, int records) : requests_(requests), records_(records) {}
        [[nodiscard]] bool receive_bytes(void* bytes, std::size_t count) const;

        int requests_;
        int records_;
    };

    /// A `group_leader` is killed and awaited together with its own children. Otherwise one of them could still have
    /// its CUDA context when the probe ends, and the next run would find the GPU in use.
    enum class Role { group_leader, group_member };

    /// Forks a child that runs `body`. The driver does not survive a fork, so the parent must not have loaded it.
    ChildProcess(const std::function<void(const Channel&)>& body, Role role);
    ChildProcess(const ChildProcess&) = delete;
    ChildProcess& operator=(const ChildProcess&) = delete;
    ~ChildProcess();

    /// Sends a request. If the child has ended, the next `read_output` reports that.
    template <typename WorkerRequest>
    void send(const WorkerRequest& request) const {
        static_assert(std::is_trivially_copyable_v<WorkerRequest>);
        (void)write_all(requests_.get(), {reinterpret_cast<const char*>(&request), sizeof request});
    }

    struct Output {
        std::vector<protocol::Record> records;
        /// How the child ended, if it has.
        std::optional<protocol::Fault> exit_fault;
    };

    /// Returns what the child has sent since the last call, without waiting for more.
    [[nodiscard]] Output read_output();
    /// Returns a descriptor that becomes readable when `read_output` has something to report.
    [[nodiscard]] int fd() const { return records_.get(); }

    [[nodiscard]] pid_t pid() const { return pid_; }

    /// Kills the child without waiting for it, so that several children can release their contexts at the same time.
    void kill() const;

private:
    /// Waits a few seconds for the child to end, and returns its wait status if it does.
    std::optional<int> wait_for_exit();

    pid_t pid_ = -1;
    /// The argument for kill(2) and waitpid(2): the process, or a leader's group. It is 0 once all of them have ended.
    pid_t target_ = 0;
    Fd requests_;
    Fd records_;
    std::string partial_;
};

} // namespace gpuvm::probe
