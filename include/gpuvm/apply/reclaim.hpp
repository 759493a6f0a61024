#pragma once

#include "gpuvm/apply/observe.hpp"

/// Takes away what jobs have made.
namespace gpuvm {

/// Removes the job's domain, volumes and key, as far as they are there. Throws `cleanup-failed`.
void dismantle(const virt::Connection& connection, const Lease& lease);

/// Makes the job's cards release pending, unless they are pinned. The caller holds the host's lock.
void give_up_cards(const Path& state_dir, const Lease& lease);

struct Reclaimed {
    Leases leases;
    std::vector<Step> steps;
    /// A warning for each job that could not be reclaimed, and keeps its cards.
    Findings findings;
};

/// Does both for each job that has ended and is not being kept, and removes its lease. The caller holds the host's
/// lock, unless this is a dry run.
[[nodiscard]] Reclaimed reclaim_jobs(const Path& state_dir, const Leases& leases, const virt::Connection& connection,
                                     bool dry_run);

} // namespace gpuvm
