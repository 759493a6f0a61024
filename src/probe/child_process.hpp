#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

#include <sys/types.h>

#include <functional>

namespace gpuvm::probe {

/// A forked process that may load NVIDIA's libraries, and so may hang or crash. It dies with its parent.
/// It takes orders, which are plain structs, and answers with records.
class Child {
public:
    /// The child's own ends of the pipes.
    class Line {
    public:
        /// False once the parent has closed its end.
        template <typename Order>
        [[nodiscard]] bool receive(Order& order) const {
            return receive_bytes(&order, sizeof order);
        }
        void emit(const protocol::Record& record) const;

    private:
        friend class Child;
        Line(int orders, int records) : orders_(orders), records_(records) {}
        [[nodiscard]] bool receive_bytes(void* bytes, std::size_t count) const;

        int orders_;
        int records_;
    };

    /// A leader is killed and awaited together with its own children. Else one of those could still have its context
    /// when the probe ends, and the next run would find the GPU in use.
    enum class Role { leader, follower };

    /// The driver does not survive a fork, so the parent must not have loaded it.
    Child(const std::function<void(const Line&)>& job, Role role);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    /// If the child has gone, `news` says so.
    template <typename Order>
    void send(const Order& order) const {
        static_assert(std::is_trivially_copyable_v<Order>);
        (void)write_all(orders_.get(), {reinterpret_cast<const char*>(&order), sizeof order});
    }

    struct News {
        std::vector<protocol::Record> records;
        /// How it ended, if it has.
        std::optional<protocol::Fault> death;
    };

    /// What has happened since the last call. Does not wait for a record.
    [[nodiscard]] News news();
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
    Fd orders_;
    Fd records_;
    std::string partial_;
};

} // namespace gpuvm::probe
