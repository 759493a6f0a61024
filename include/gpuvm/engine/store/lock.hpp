#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"

/// The host lock, which lets only one gpuvm command change the host at a time.
namespace gpuvm {

/// Holds the host lock. Every command that changes the host takes the same lock, whatever its state folder or
/// connection.
class HostLock {
public:
    /// Waits for the lock. Throws `lock-busy` at --timeout, and `unbind-stuck` as soon as the holder marks itself as
    /// stuck.
    HostLock();

    /// Tells the commands that wait for the lock whether this command's current step is stuck.
    void mark_stuck(bool stuck) const;

private:
    Fd file_;
};

/// The state of the host lock, as a command sees it that does not take the lock.
struct LockState {
    bool held = false;
    /// The finding `unbind-stuck`, if the holder of the lock has marked itself as stuck.
    std::optional<Finding> stuck = {};
};

[[nodiscard]] LockState read_lock_state();

} // namespace gpuvm
