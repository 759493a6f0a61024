#pragma once

#include "gpuvm/domain/clone.hpp"
#include "gpuvm/virt/volume.hpp"

namespace gpuvm {

/// A disk whose files QEMU cannot use as they are, so that each job gets all of its contents in a new volume.
struct FullCopy {
    virt::StorageVolume source;
    /// The space that the template's files take.
    std::uint64_t bytes = 0;
    /// Why it is needed, and what would save it.
    std::string cause;
    std::string fix;
};

/// How a copy gets one disk of its template. libvirt gives QEMU every file that a domain names, and never gives back
/// one that is only read. So a copy names a file of the template only with relabel='no'.
struct DiskPlan {
    std::string target;
    bool is_writable = false;
    /// The template's layers, as far as they are known.
    ImageChain chain;
    std::optional<FullCopy> full_copy = {};

    [[nodiscard]] bool needs_volume() const { return is_writable || full_copy; }
};

/// One for each local disk. Throws `template-unfit`, `no-storage-pool` or `clone-failed`.
[[nodiscard]] std::vector<DiskPlan> plan_disks(const virt::Connection& connection, const Definition& definition);

} // namespace gpuvm
