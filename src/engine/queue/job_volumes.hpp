#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/model/lease.hpp"
#include "gpuvm/virt/connection.hpp"

namespace gpuvm {

/// Removes the volumes that the lease records, and the layers that external snapshots have put on them, which cannot be
/// read without them. `guest` is the job's stopped domain, if it has one. If another domain uses any of them, all stay,
/// and the result warns of that. Throws `cleanup-failed`.
[[nodiscard]] Findings remove_job_volumes(const virt::Connection& connection, const Lease& lease,
                                          const std::optional<virt::Domain>& guest);

} // namespace gpuvm
