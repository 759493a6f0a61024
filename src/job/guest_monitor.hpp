#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/engine/store/leases.hpp"
#include "gpuvm/virt/console.hpp"
#include "job/console_tail.hpp"

#include <functional>
#include <thread>

/// Monitors a job's guest while it runs.
namespace gpuvm {

/// A thread that monitors a job's running guest. It stops the job if the guest halts, or if `check_files` returns an
/// error. It also renews the job's lease, and reads the guest's console during the boot.
class GuestMonitor {
public:
    using Check = std::function<std::optional<Finding>()>;

    GuestMonitor(virt::Connection connection, OwnLease& lease, Check check_files);

    /// Closes the guest's console, so that `virsh console` can use it.
    void end_boot();
    /// Returns why the guest has stopped, as an error of the job. Returns nothing if the guest runs or may be resumed,
    /// or if libvirt does not answer.
    [[nodiscard]] std::optional<Finding> stop_reason();
    /// Returns the error with libvirt's reason if the guest has halted, and with the end of the console if it was
    /// booting.
    [[nodiscard]] Error explain(const Error& error);

private:
    void poll_until_stopped(const std::stop_token& stop);
    [[nodiscard]] std::optional<virt::NotRunning> query_not_running();
    [[nodiscard]] Finding halt_finding(const virt::NotRunning& halt) const;
    [[nodiscard]] std::optional<Finding> finding_if_stopped();

    OwnLease& lease_;
    JobId id_;
    Check check_files_;
    /// Guards `connection_`, `is_booting_`, `console_` and `tail_`.
    std::mutex mutex_;
    virt::Connection connection_;
    bool is_booting_ = true;
    std::optional<virt::SerialConsole> console_;
    ConsoleTail tail_;
    std::jthread thread_;
};

} // namespace gpuvm
