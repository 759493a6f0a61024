#pragma once

#include "gpuvm/base/file.hpp"

/// The libvirt hook that runs `gpuvm guard`. It is a file of its own in qemu.d, so that other hooks stay as they are.
namespace gpuvm {

/// Tells whether the hook's script exists, even if it is damaged or out of date.
[[nodiscard]] bool has_hook(const Path& root);
/// Tells whether the hook is as this release writes it, and has a program to run. A user who may not look into
/// libvirt's hooks gets true.
[[nodiscard]] bool is_hook_installed(const Path& root = "/");
/// Writes the hook, so that it runs this very program. libvirt notices a new hook only when it is reloaded.
void install_hook(const Path& root);
void remove_hook(const Path& root);

/// Tells whether this program is in a folder from which libvirt's own AppArmor profile lets a hook run it.
[[nodiscard]] bool is_in_system_folder();

} // namespace gpuvm
