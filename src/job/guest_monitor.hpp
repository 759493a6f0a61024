#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/engine/store/leases.hpp"
#include "gpuvm/virt/console.hpp"
#include "job/console_tail.hpp"

#include <functional>
#include <thread>

namespace gpuvm {

/// A thread that looks after a job's running guest. It stops the job if the guest halts, or if `check_files` finds a
/// fault. It also keeps the job's lease stored, and reads the guest's console while that boots.
class GuestMonitor {
public:
    using Check = std::function<std::optional<Finding>()>;

    GuestMonitor(virt::Connection connection, OwnLease& lease, Check check_files);

    /// Leaves the console to `virsh console`.
    void end_boot();
    /// Why the guest has stopped, as an error of the job. Empty if it runs or may be resumed, or if libvirt cannot say.
    [[nodiscard]] std::optional<Finding> stop_reason();
    /// The same error, with libvirt's reason if the guest has halted, and with the end of the console during the boot.
    [[nodiscard]] Error explain(const Error& error);

private:
    void poll_until_stopped(const std::stop_token& stop);
    [[nodiscard]] std::optional<virt::Halt> query_halt();
    [[nodiscard]] Finding halt_finding(const virt::Halt& halt) const;
    [[nodiscard]] std::optional<Finding> find_stop();

    OwnLease& lease_;
    JobId id_;
    Check check_files_;
    /// For the four members after it.
    std::mutex mutex_;
    virt::Connection connection_;
    bool is_booting_ = true;
    std::optional<virt::SerialConsole> console_;
    ConsoleTail tail_;
    std::jthread thread_;
};

} // namespace gpuvm
