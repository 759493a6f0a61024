#pragma once

#include "gpuvm/plan/records.hpp"

/// A file in the state folder for each lease. Its process holds a lock on one byte of that folder, so that its end is
/// seen at once, whoever gets its process ID, and from any container.
namespace gpuvm {

/// Throws `state-damaged` or `format-newer`.
[[nodiscard]] Leases load_leases(const Path& state_dir);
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

    /// Writes nothing if nothing has changed.
    void store(const Lease& lease);

private:
    Path state_dir_;
    Lease lease_;
    Fd sign_of_life_;
};

} // namespace gpuvm
