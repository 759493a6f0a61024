#pragma once

#include "gpuvm/base/job_id.hpp"

/// A job's files that libvirt does not remove: the folder with its key, and libvirt's logs of its domain.
namespace gpuvm {

/// If the caller may not remove them all, this leaves a record in the state folder. A log of a guest that failed goes
/// to the system journal first.
void remove_leftovers(const Path& state_dir, const JobId& id);

/// Removes what those records name. Only root can, so it does nothing for others.
void remove_recorded_leftovers(const Path& state_dir);

} // namespace gpuvm
