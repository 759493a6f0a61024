#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/plan/checks/devices.hpp"

namespace gpuvm {

/// Listing an initramfs takes seconds, so the result is kept in the state folder until the image changes.
struct InitramfsCache {
    Path state_dir;
    bool may_write = false;
};

/// Whether a boot would follow these rules: `initramfs-stale`, and `not-persistent` for a driver that is built in.
[[nodiscard]] Findings check_boot(const BootRules& rules, const Bindings& bindings, const InitramfsCache& cache,
                                  const Path& root = "/");
/// Whether this host has had a boot rule, which its initramfs may therefore still hold.
[[nodiscard]] bool has_had_boot_rules(const Path& state_dir);

} // namespace gpuvm
