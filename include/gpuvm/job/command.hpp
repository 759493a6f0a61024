#pragma once

#include "gpuvm/job/login/guest_connection.hpp"

namespace gpuvm {

struct JobCommand {
    std::vector<std::string> arguments;
    std::map<std::string, std::string> environment;
    /// Where its standard output goes. Its standard error goes to gpuvm's.
    int output = 1;
};

/// That command while it runs in the job's folder.
class RunningCommand {
public:
    RunningCommand(const GuestConnection& guest, const JobCommand& command);

    /// Passes its output on as it comes, and returns its status.
    [[nodiscard]] int wait() { return script_.relay(output_); }
    /// Sends SIGTERM to the processes of its session, and SIGKILL a few seconds later. Passes its last output on.
    void end();

private:
    RemoteScript script_;
    int output_;
};

} // namespace gpuvm
