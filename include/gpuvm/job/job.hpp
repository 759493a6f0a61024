#pragma once

#include "gpuvm/domain/sharing.hpp"
#include "gpuvm/engine/change.hpp"
#include "gpuvm/job/command.hpp"
#include "gpuvm/job/files.hpp"
#include "gpuvm/job/report.hpp"
#include "gpuvm/verify/criteria.hpp"

#include <atomic>

namespace gpuvm {

struct JobRequest {
    std::string template_name;
    GpuRequest wanted;
    ChangeOptions change;
    GuestOptions guest;
    ConnectOptions visit;
    /// Empty for --no-verify.
    std::optional<Criteria> criteria;
    JobCommand command;
    FileRequest files;
    std::optional<std::string> storage_pool;
    /// By --min-free.
    std::optional<std::uint64_t> min_free;
    SharedKinds allowed_shared;
    /// How long the guest of a failed job stays.
    Duration keep_for;
    /// About the command line.
    Findings warnings = {};
};

/// What the guest has to show, for the cards to be those that were wanted.
[[nodiscard]] std::vector<Requirement> requirements_of(const GpuRequest& wanted);

/// Waits for cards, boots a copy of the template with them, verifies it, runs the command there, and cleans up.
/// Failures are in the report. `phase` is kept up to date, for a thread that has to give up on this one.
[[nodiscard]] JobReport run_job(const JobRequest& request, std::atomic<Phase>& phase);

} // namespace gpuvm
