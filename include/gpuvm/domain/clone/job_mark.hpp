#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/job_id.hpp"
#include "gpuvm/domain/definition.hpp"

/// Marks a job's guest, so that the job can tell that it has logged in to its own guest. IP addresses and host keys
/// cannot tell the copies of a template apart.
namespace gpuvm {

/// Writes the job's mark into the SMBIOS chassis version, and into the serial number of the `seed` disk. The disk's
/// mark is for guests that have no SMBIOS tables, or have the host's. Any account can read both marks, and cloud-init
/// looks at neither.
void add_job_marks(const Definition& definition, const JobId& id, const std::optional<Path>& seed);

/// A shell command that prints a machine's marks. It changes nothing, and does not give away which mark is expected.
inline constexpr std::string_view print_job_marks_command =
    "grep -hs ^gpuvm- /sys/class/dmi/id/chassis_version /sys/block/vd*/serial";

/// Which job's mark a machine has.
enum class JobMarkMatch { none, other_job, this_job };

/// Tells from the output of `print_job_marks_command` whether the machine is the guest of job `id`.
[[nodiscard]] JobMarkMatch match_job_mark(std::string_view output, const JobId& id);

} // namespace gpuvm
