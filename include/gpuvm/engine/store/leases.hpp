#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/model/lease.hpp"

#include <array>
#include <mutex>

/// A file in the state folder for each lease. Its process holds a lock on one byte of that folder, and on one of
/// /run/lock. Either lock shows that the process lives, whoever gets its process ID. The first is seen from a container
/// with a /run of its own, and the second outlasts a move of the state folder.
namespace gpuvm {

/// These two throw `state-damaged` or `format-newer`.
[[nodiscard]] Leases load_leases(const Path& state_dir);
[[nodiscard]] std::optional<Lease> load_lease(const Path& state_dir, const JobId& id);
void remove_lease(const Path& state_dir, const JobId& id);

/// This process's lease. It has no file until the first `store`.
class OwnLease {
public:
    OwnLease(Path state_dir, std::string domain, std::string connection);
    OwnLease(const OwnLease&) = delete;
    OwnLease& operator=(const OwnLease&) = delete;
    /// Leaves the queue. A lease with cards stays, for the next command to reclaim.
    ~OwnLease();

    [[nodiscard]] const Lease& get() const { return lease_; }

    /// Writes nothing if the file says the same already.
    void store(const Lease& lease);
    /// Stores the lease again if its file has been lost or replaced, as by a restore from a backup. It makes no state
    /// folder, since somebody may be about to move one there. Another thread may call this.
    void renew();

private:
    void write(const Lease& lease);

    Path state_dir_;
    Lease lease_;
    std::mutex mutex_;
    bool is_stored_ = false;
    std::array<Fd, 2> signs_of_life_;
};

} // namespace gpuvm
