#pragma once

#include "gpuvm/base/file.hpp"

namespace gpuvm {

/// The one lock that every changing command on this host takes, whatever its state folder or connection.
class HostLock {
public:
    /// Waits its turn. Throws `lock-busy` at --timeout.
    HostLock();

private:
    Fd file_;
};

} // namespace gpuvm
