#pragma once

namespace gpuvm::virt {

/// Makes the system's libvirtd or virtqemud look for hooks again, and returns once it has. Throws `hook-missing`.
void reload_daemon();

/// Whether AppArmor enforces a profile on it.
[[nodiscard]] bool is_daemon_confined();

/// Returns once the calls that the daemon is working on now have ended, whoever made them. Only root can tell; for
/// anyone else it returns at once. Throws `lock-busy` after a minute.
void wait_for_calls_in_progress();

} // namespace gpuvm::virt
