#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"

namespace gpuvm {

/// A call to libvirt outlives the process that made it. So a changing command runs in a child, the deputy, which keeps
/// the host's lock until the reply comes even if the process that the user started is killed.
class DetachedWorker {
public:
    /// Forks, and so must come before any thread. It returns in the deputy alone. The parent passes signals on and
    /// exits as the deputy does, or throws `work-interrupted` if that is killed.
    DetachedWorker();

    /// Becomes readable when the parent has gone.
    [[nodiscard]] int parent() const { return line_.get(); }
    /// Lets the parent exit with this status, and lets go of the standard streams. The deputy goes on.
    void dismiss_parent(Exit exit) const;

private:
    Fd line_;
};

} // namespace gpuvm
