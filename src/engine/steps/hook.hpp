#pragma once

#include "gpuvm/base/file.hpp"

/// The libvirt hook that runs `gpuvm guard`. It is a file of its own in qemu.d, beside other people's.
namespace gpuvm {

/// In any condition.
[[nodiscard]] bool has_hook();
/// As this release writes it, and with a program to run. True also for a user who may not look.
[[nodiscard]] bool is_hook_installed();
/// Makes it run this program. libvirt has yet to be told.
void install_hook();
void remove_hook();
/// Whether this program is in a folder from which libvirt's own AppArmor profile lets a hook run it.
[[nodiscard]] bool is_in_system_folder();

} // namespace gpuvm
