#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

#include <sys/types.h>

#include <functional>

namespace gpuvm::probe {

/// A forked process that may load NVIDIA's libraries, and so may hang or crash. It dies with its parent.
/// It takes orders, which are plain structs, and answers with records.
class ChildProcess {
public:
    /// The child's own ends of the pipes.
    class Channel {
    public:
        /// False once the parent has closed its end.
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

    /// A leader is killed and awaited together with its own children. Else one of those could still have its context
    /// when the probe ends, and the next run would find the GPU in use.
    enum class Role { group_leader, group_member };

    /// The driver does not survive a fork, so the parent must not have loaded it.
    ChildProcess(const std::function<void(const Channel&)>& body, Role role);
    ChildProcess(const ChildProcess&) = delete;
    ChildProcess& operator=(const ChildProcess&) = delete;
    ~ChildProcess();

    /// If the child has gone, `output` says so.
    template <typename WorkerRequest>
    void send(const WorkerRequest& request) const {
        static_assert(std::is_trivially_copyable_v<WorkerRequest>);
        (void)write_all(requests_.get(), {reinterpret_cast<const char*>(&request), sizeof request});
    }

    struct Output {
        std::vector<protocol::Record> records;
        /// How it ended, if it has.
        std::optional<protocol::Fault> exit_fault;
    };

    /// What has happened since the last call. Does not wait for a record.
    [[nodiscard]] Output read_output();
    /// Readable when there is news.
    [[nodiscard]] int fd() const { return records_.get(); }

    [[nodiscard]] pid_t pid() const { return pid_; }

    /// Does not wait, so that several children can give up their contexts at once.
    void kill() const;

private:
    /// The wait status, if the process ends soon.
    std::optional<int> wait_for_exit();

    pid_t pid_ = -1;
    /// For kill(2) and waitpid(2): the process, or a leader's group. 0 once all of it has ended.
    pid_t target_ = 0;
    Fd requests_;
    Fd records_;
    std::string partial_;
};

} // namespace gpuvm::probe
