#pragma once

#include "gpuvm/guest/remote/shipment.hpp"
#include "gpuvm/job/files.hpp"

namespace gpuvm::cli {

/// What the other host's --result is called there.
inline constexpr const char* job_result_name = "result.json";

/// A `run` for another host's gpuvm. Its files make one more hop each way, and its outcome says how that went.
struct ForwardedJob {
    std::string template_name;
    Shipment shipment;
    FileRequest files;
    /// From --timeout.
    std::optional<Clock::time_point> deadline;
    bool json = false;
    bool quiet = false;

    /// Prints and writes the outcome, and returns the exit status.
    [[nodiscard]] int run_on(const RemoteHost& host) const;
};

} // namespace gpuvm::cli
