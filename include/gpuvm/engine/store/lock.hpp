#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"

namespace gpuvm {

/// The one lock that every changing command on this host takes, whatever its state folder or connection.
class HostLock {
public:
    /// Waits its turn. Throws `lock-busy` at --timeout, and `unbind-stuck` as soon as the holder says that it is.
    HostLock();

    /// Tells those who wait whether the holder's present step may never end.
    void mark_stuck(bool stuck) const;

private:
    Fd file_;
};

/// For commands that take no lock.
struct LockState {
    bool held = false;
    std::optional<Finding> stuck = {};
};

[[nodiscard]] LockState look_at_lock();

} // namespace gpuvm
