#pragma once

#include "gpuvm/engine/observe/observe.hpp"

/// Takes away what jobs have made.
namespace gpuvm {

struct JobRemoval {
    /// Somebody has renamed the guest. It is theirs, with its disks, its key and its cards, and nothing was removed.
    bool is_adopted = false;
    /// Cards that did not answer afterwards.
    std::vector<Quarantine> quarantined = {};
    /// Warnings, of those two things too.
    Findings findings = {};
};

/// Ends the job's guest, and removes what the job has made, as far as that is there. Throws `cleanup-failed`.
[[nodiscard]] JobRemoval remove_job(const Sources& sources, const virt::Connection& connection, const Lease& lease);

/// Makes the job's cards release pending, unless they are pinned. The caller holds the host's lock.
void give_up_cards(const Path& state_dir, const Lease& lease);

struct Reclaimed {
    /// Those whose cards are free now.
    Leases leases;
    std::vector<Step> steps;
    /// Warnings, such as one for each job that could not be reclaimed, and keeps its cards.
    Findings findings;
};

/// Does both for each job that has ended and is not being kept, and removes its lease. The caller holds the host's
/// lock, unless this is a dry run.
[[nodiscard]] Reclaimed reclaim_jobs(const Sources& sources, const Leases& leases, const virt::Connection& connection,
                                     bool dry_run);

} // namespace gpuvm
