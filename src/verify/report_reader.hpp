#pragma once

#include "gpuvm/guest/probe_session.hpp"
#include "gpuvm/verify/diagnosis.hpp"

/// Reads the probe's report line by line, and checks that it is complete and in order.
namespace gpuvm {

/// What the report says about one task.
struct TaskReport {
    protocol::Task task;
    bool begun = false;
    std::vector<protocol::Metrics> samples = {};
    std::optional<protocol::Outcome> outcome = {};
};

/// The part of the probe's report that arrived and was valid.
struct ProbeReport {
    GuestFacts facts;
    bool has_system = false;
    /// An entry for each task of the suite, given the number of CUDA devices.
    std::vector<TaskReport> tasks;
    /// Why the report is incomplete or invalid, if it is.
    std::optional<Finding> report_failure;
};

/// Accepts exactly the report that the probe would write: every record once, and in its place.
class ReportReader {
public:
    explicit ReportReader(protocol::Suite suite) : suite_(std::move(suite)) {}

    /// Takes the report's next line. Returns false once the report is invalid.
    bool take(std::string_view line);
    /// Returns a progress line for the user, such as "[3/12] memory".
    [[nodiscard]] std::string progress() const;
    /// Returns the share of the checks that have a result, or nothing before the probe has listed the GPUs.
    [[nodiscard]] std::optional<double> fraction_done() const;
    [[nodiscard]] ProbeReport finish(const SessionResult& session);

private:
    void accept(protocol::Start start);
    void accept(protocol::System system);
    void accept(protocol::Management management);
    void accept(protocol::Cuda cuda);
    void accept(protocol::TaskStarted begun);
    void accept(protocol::Sample sample);
    void accept(protocol::Result result);
    void accept(protocol::End end);
    /// Returns the entry of a task. Throws if the task was not asked for, or already has its result.
    TaskReport& open_task(const protocol::Task& task);

    protocol::Suite suite_;
    ProbeReport report_;
    std::size_t lines_ = 0;
    bool ended_ = false;
};

} // namespace gpuvm
