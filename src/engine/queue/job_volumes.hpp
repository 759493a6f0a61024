#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/model/lease.hpp"
#include "gpuvm/virt/connection.hpp"

/// Removes the storage volumes of a job that has ended.
namespace gpuvm {

/// Removes the volumes that the lease records. It also removes the layers that external snapshots have put on them,
/// which are useless alone. `guest` is the job's stopped domain, if it has one. If another domain uses any of these
/// files, nothing is removed, and a warning is returned. Throws `cleanup-failed`.
[[nodiscard]] Findings remove_job_volumes(const virt::Connection& connection, const Lease& lease,
                                          const std::optional<virt::Domain>& guest);

} // namespace gpuvm
