#pragma once

#include "gpuvm/base/file.hpp"

#include <set>

namespace gpuvm {

/// The running kernel's initramfs, and the distribution's programs for it.
struct Initramfs {
    Path image;
    /// Changes whenever the image does.
    std::string stamp;
    /// Empty if the distribution's tools are not known.
    std::optional<Path> list_program;
    /// What the user has to do.
    std::string rebuild;
};

/// Empty if the host boots without one.
[[nodiscard]] std::optional<Initramfs> find_initramfs(const Path& root = "/");

/// The kernel modules as "NAME.ko", with '_' for '-', and the udev rules as "NAME.rules".
using InitramfsFiles = std::set<std::string, std::less<>>;

/// From the output of lsinitramfs, lsinitrd or lsinitcpio.
[[nodiscard]] InitramfsFiles parse_initramfs_listing(std::string_view listing);
/// Unpacks the image, which takes seconds. Empty on failure.
[[nodiscard]] std::optional<InitramfsFiles> list_initramfs(const Initramfs& initramfs);

} // namespace gpuvm
