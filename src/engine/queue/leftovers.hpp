#pragma once

#include "gpuvm/base/job_id.hpp"

/// Removes the files that libvirt leaves after a job: the folder with the job's SSH keys, and the logs of its domain.
namespace gpuvm {

/// Removes a job's keys and logs. The end of a crashed guest's log goes to the systemd journal first. If the caller may
/// not remove everything, this writes leftover-UUID.json in the state folder, so that root removes the rest later.
void remove_leftovers(const Path& state_dir, const JobId& id);

/// Returns the job that a leftover-UUID.json names, or nothing if the file is missing or names no valid job. Throws
/// `state-damaged` or `format-newer`.
[[nodiscard]] std::optional<JobId> load_leftover(const Path& path);

/// Removes the keys and logs of each job that has a leftover-UUID.json, and then that file. It does nothing unless the
/// caller is root.
void remove_recorded_leftovers(const Path& state_dir);

} // namespace gpuvm
