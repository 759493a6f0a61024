#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"
#include "gpuvm/model/world.hpp"

/// Checks whether the host's next boot would really follow the boot rules.
namespace gpuvm {

/// Listing an initramfs takes seconds, so the list is kept in the state folder until the image changes.
struct InitramfsCache {
    Path state_dir;
    bool may_write = false;
};

/// Warns with `initramfs-stale` if a driver in the initramfs would take a device before its rule runs, or if an old
/// rule is in there. Warns with `not-persistent` for a driver that is built into the kernel.
[[nodiscard]] Findings check_boot(const BootRules& rules, const Bindings& bindings, const InitramfsCache& cache,
                                  const Path& root = "/");

/// Tells whether this host has ever had a boot rule, which its initramfs may therefore still have.
[[nodiscard]] bool has_had_boot_rules(const Path& state_dir);

} // namespace gpuvm
