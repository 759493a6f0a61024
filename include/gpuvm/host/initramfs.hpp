#pragma once

#include "gpuvm/base/file.hpp"

#include <set>

/// Finds the host's initramfs, and lists the kernel modules and udev rules in it.
namespace gpuvm {

/// The running kernel's initramfs, and the distribution's tools for it.
struct Initramfs {
    Path image;
    /// A text that changes whenever the image changes.
    std::string stamp;
    /// The program that lists the image's files. It has no value if gpuvm does not know the distribution's tools.
    std::optional<Path> list_program;
    /// The fix that tells the user how to rebuild the image.
    std::string rebuild;
};

/// Returns the running kernel's initramfs, or nothing if the host boots without one.
[[nodiscard]] std::optional<Initramfs> find_initramfs(const Path& root = "/");

/// The kernel modules of an initramfs as "NAME.ko", with '_' in place of '-', and its udev rules as "NAME.rules".
using InitramfsFiles = std::set<std::string, std::less<>>;

/// Parses the output of lsinitramfs, lsinitrd or lsinitcpio.
[[nodiscard]] InitramfsFiles parse_initramfs_listing(std::string_view listing);
/// Returns the modules and rules in the image, or nothing on failure. It unpacks the image, which takes seconds.
[[nodiscard]] std::optional<InitramfsFiles> list_initramfs(const Initramfs& initramfs);

} // namespace gpuvm
