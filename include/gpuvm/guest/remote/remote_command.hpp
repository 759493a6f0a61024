#pragma once

#include "gpuvm/guest/remote/remote_host.hpp"

namespace gpuvm {

/// A gpuvm that runs on another host, and whose output is passed on. The first signal goes to it, and it is waited
/// for: it may have a change to undo, or results to fetch. A second signal leaves it to that.
class RemoteCommand {
public:
    /// With `holds_output`, its standard output is kept back until `finish_output`.
    RemoteCommand(const RemoteHost& host, const std::vector<std::string>& arguments,
                  const std::map<std::string, std::string>& environment, bool holds_output);

    /// Returns its exit status. It keeps the time itself. Throws `libvirt-unreachable`.
    [[nodiscard]] int wait();
    /// The same for `run`, which is ended if its output cannot be written. After a signal or `time_left`, a reader who
    /// has stalled loses the rest of the output. Also throws `interrupted`.
    [[nodiscard]] int wait_for_job(Duration time_left);

    /// Why `wait_for_job` has ended the job, if its output was the cause.
    [[nodiscard]] const std::optional<Error>& lost_output() const { return output_error_; }
    [[nodiscard]] const std::string& held_output() const { return held_; }
    /// Writes the held output. Returns an error if standard output has failed, unless its reader has only seen enough.
    [[nodiscard]] std::optional<Error> finish_output();

private:
    /// A standard stream of this process. After a failure it drops what it gets.
    struct Outlet {
        int stream = -1;
        /// An errno.
        int failure = 0;

        /// Empties `text`. Without `patience`, it waits for the reader for ever.
        void pass(std::string& text, std::optional<Duration> patience);
    };

    [[nodiscard]] int relay_until_exit(std::optional<Duration> patience);

    const RemoteHost& host_;
    RemoteScript script_;
    bool holds_output_;
    std::string held_;
    Outlet output_{1};
    Outlet errors_{2};
    std::optional<Error> output_error_;
};

/// In place of --timeout, where there is none or another gpuvm keeps it.
inline constexpr Duration no_time_limit = std::chrono::years(1);

} // namespace gpuvm
