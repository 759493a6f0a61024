#pragma once

#include "gpuvm/job/link.hpp"

namespace gpuvm {

struct JobCommand {
    std::vector<std::string> arguments;
    std::map<std::string, std::string> environment;
    /// Where its standard output goes. Its standard error goes to gpuvm's.
    int output = 1;
};

/// Runs it in the job's folder, passes its output on as it comes, and returns its status.
[[nodiscard]] int run_in_guest(const GuestLink& link, const JobCommand& command);

} // namespace gpuvm
