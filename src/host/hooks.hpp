#pragma once

#include "gpuvm/base/file.hpp"

namespace gpuvm {

/// Under the root of the file system.
inline constexpr const char* hooks_folder = "etc/libvirt/hooks";

/// The number of the first line on which a script calls libvirt, outside comments.
[[nodiscard]] std::optional<std::size_t> find_libvirt_call(std::string_view script);
/// "PATH:LINE" for each QEMU hook that does. Empty if the hooks cannot be read.
[[nodiscard]] std::optional<std::vector<std::string>> find_libvirt_calls(const Path& root);

} // namespace gpuvm
