#pragma once

#include "gpuvm/guest/remote/remote_host.hpp"

/// Runs gpuvm on another host, for a command whose --connect URI uses SSH.
namespace gpuvm {

/// A gpuvm process on another host, whose output is relayed to this process's standard streams. The first signal is
/// forwarded, and the process is then waited for: it may have a change to undo, or results to fetch. After a second
/// signal, it finishes that work alone.
class RemoteCommand {
public:
    /// Starts the process. With `holds_output`, its standard output is buffered until `finish_output`.
    RemoteCommand(const RemoteHost& host, const std::vector<std::string>& arguments,
                  const std::map<std::string, std::string>& environment, bool holds_output);

    /// Waits for the process, which enforces its own --timeout, and returns its exit status. Throws
    /// `libvirt-unreachable`.
    [[nodiscard]] int wait();
    /// Waits for a `gpuvm run`, and returns its exit status. Stops the job if its output cannot be written. After a
    /// signal or `time_left`, the remaining output is dropped if its reader has stalled. Throws `libvirt-unreachable`
    /// or `interrupted`.
    [[nodiscard]] int wait_for_job(Duration time_left);

    /// Returns the write error for which `wait_for_job` stopped the job, if there was one.
    [[nodiscard]] const std::optional<Error>& output_error() const { return output_error_; }
    [[nodiscard]] const std::string& buffered_output() const { return held_; }
    /// Writes the buffered output. Returns an error if standard output has failed, unless its reader just closed the
    /// pipe.
    [[nodiscard]] std::optional<Error> finish_output();

private:
    [[nodiscard]] int relay_until_exit(std::optional<Duration> stall_limit);

    const RemoteHost& host_;
    RemoteScript script_;
    bool holds_output_;
    std::string held_;
    /// The errno with which writing to standard output failed, or 0. Later output is dropped.
    int stdout_errno_ = 0;
    /// The errno with which writing to standard error failed, or 0. Later output is dropped.
    int stderr_errno_ = 0;
    std::optional<Error> output_error_;
};

/// The time limit for a command that has no --timeout, or whose --timeout another gpuvm enforces.
inline constexpr Duration no_time_limit = std::chrono::years(1);

} // namespace gpuvm
