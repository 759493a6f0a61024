#pragma once

#include "gpuvm/guest/probe_session.hpp"
#include "gpuvm/verify/diagnosis.hpp"

namespace gpuvm {

struct TaskReport {
    protocol::Task task;
    bool begun = false;
    std::vector<protocol::Metrics> samples = {};
    std::optional<protocol::Outcome> outcome = {};
};

/// As much of the probe's report as arrived and made sense.
struct ProbeReport {
    GuestFacts facts;
    bool has_system = false;
    /// The suite for that many devices.
    std::vector<TaskReport> tasks;
    /// Why the report is not whole.
    std::optional<Finding> report_failure;
};

/// Accepts exactly the report that the probe would write: every record once, and in its place.
class ReportReader {
public:
    explicit ReportReader(protocol::Suite suite) : suite_(std::move(suite)) {}

    /// False once the report has gone wrong.
    bool take(std::string_view line);
    /// For people, such as "[3/12] memory".
    [[nodiscard]] std::string progress() const;
    [[nodiscard]] ProbeReport finish(const Session& session);

private:
    void accept(protocol::Start start);
    void accept(protocol::System system);
    void accept(protocol::Management management);
    void accept(protocol::Cuda cuda);
    void accept(protocol::Begun begun);
    void accept(protocol::Sample sample);
    void accept(protocol::Result result);
    void accept(protocol::End end);
    /// One that has no result yet.
    TaskReport& open_task(const protocol::Task& task);

    protocol::Suite suite_;
    ProbeReport report_;
    std::size_t lines_ = 0;
    bool ended_ = false;
};

} // namespace gpuvm
