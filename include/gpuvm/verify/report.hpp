#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/guest/session.hpp"
#include "gpuvm/protocol/report.hpp"

namespace gpuvm {

/// As much of the probe's report as arrived and made sense.
struct ProbeReport {
    std::optional<protocol::System> system;
    std::optional<protocol::Cuda> cuda;
    /// The suite for that many devices, and what became of each task.
    std::vector<protocol::Task> tasks;
    std::vector<std::optional<protocol::Outcome>> outcomes;
    /// Why the report is not whole.
    std::optional<Finding> breakdown;
};

/// Accepts exactly the report that the probe would write: every record once, and in its place.
class ReportReader {
public:
    /// False once the report has gone wrong.
    bool take(std::string_view line);
    [[nodiscard]] ProbeReport finish(const Session& session);

private:
    void accept(protocol::System system);
    void accept(protocol::Cuda cuda);
    void accept(protocol::Result result);
    void accept(protocol::End end);

    ProbeReport report_;
    std::size_t lines_ = 0;
    bool ended_ = false;
};

} // namespace gpuvm
