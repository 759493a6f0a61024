#pragma once

#include "gpuvm/job/report.hpp"

/// Records in the systemd journal how each job ended.
namespace gpuvm {

/// Logs the job's outcome, with the action job-passed, job-failed, job-cancelled or job-timed-out. There is one entry
/// for each of the job's cards, or a single entry if it got none. A dry run is not logged.
void log_job_outcome(const JobReport& report);

} // namespace gpuvm
