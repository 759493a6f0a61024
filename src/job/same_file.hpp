#pragma once

#include "gpuvm/base/file.hpp"

/// Compares files by their inodes.
namespace gpuvm {

/// Returns whether both paths lead to one existing file.
[[nodiscard]] inline bool is_same_file(const Path& one, const Path& other) {
    std::error_code ignored;
    return std::filesystem::equivalent(one, other, ignored);
}

} // namespace gpuvm
