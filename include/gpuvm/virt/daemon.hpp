#pragma once

namespace gpuvm::virt {

/// Makes the system's libvirtd or virtqemud look for hooks again, and returns once it has. Throws `hook-missing`.
void reload_daemon();

/// Returns once the calls that the daemon is working on now have ended, whoever made them. Only root can tell; for
/// anyone else it returns at once.
void wait_for_calls_in_progress();

} // namespace gpuvm::virt
