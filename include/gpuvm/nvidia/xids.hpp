#pragma once

#include "gpuvm/nvidia/kernel_log.hpp"

/// The meaning of each Xid, which is a numbered error report of NVIDIA's driver.
namespace gpuvm::nvidia {

/// How serious an Xid is, from the least serious to the most.
enum class XidKind {
    /// A bug in a CUDA program can cause the Xid on a healthy card.
    program,
    /// The Xid needs no action, and a healthy card may log it.
    notice,
    /// The card will retire bad memory at its next reset. The Xid is a warning, like NVML's pending remap.
    remap_pending,
    /// The Xid fails the run of `verify` in which it happens, and is a warning in later runs.
    fault,
    /// The card needs a reset, so the Xid also fails later runs of `verify`.
    lasting_fault,
    /// No reset cures the fault, so the card must go back to its vendor.
    permanent_fault,
};

/// What an Xid means, and what to do about it.
struct Xid {
    std::int64_t number = 0;
    XidKind kind = XidKind::fault;
    /// The meaning as a clause, such as "the GPU has fallen off the bus".
    std::string_view meaning;
    std::string_view fix;
};

/// Looks up an Xid by its number. A number that gpuvm's table lacks counts as a fault.
[[nodiscard]] Xid look_up_xid(std::int64_t number);

/// Returns whether the report says that the card needs no recovery action any more.
[[nodiscard]] bool is_recovery_notice(const LoggedXid& logged);

/// Looks up a logged Xid by its number. If the message says how serious the error is, as that of Xid 154 does, the
/// result follows the message.
[[nodiscard]] Xid classify_logged_xid(const LoggedXid& logged);

} // namespace gpuvm::nvidia
