#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/job_id.hpp"
#include "gpuvm/domain/definition.hpp"

/// The mark by which a job knows its own guest. Addresses and host keys cannot tell the copies of a template apart.
namespace gpuvm {

/// Writes the mark into the SMBIOS chassis version, and into the serial number of the `seed` disk. The second is for
/// guests that have no SMBIOS, or have the host's. Any account can read both, and cloud-init looks at neither.
void add_job_marks(const Definition& definition, const JobId& id, const std::optional<Path>& seed);

/// A shell command that prints a machine's marks. It changes nothing, and does not give away which mark is expected.
inline constexpr std::string_view print_job_marks =
    "grep -hs ^gpuvm- /sys/class/dmi/id/chassis_version /sys/block/vd*/serial";

enum class Mark { none, other_job, this_job };

/// From the output of `print_job_marks`.
[[nodiscard]] Mark mark_in(std::string_view output, const JobId& id);

} // namespace gpuvm
