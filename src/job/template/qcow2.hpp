#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpuvm {

/// What the header of a qcow2 image says about other files. The format is in QEMU's docs/interop/qcow2.rst.
struct Qcow2Header {
    /// A header fills at most one cluster, and this is the largest.
    static constexpr std::size_t max_bytes = 2U << 20U;

    /// Empty if `bytes` are not the start of a qcow2 image.
    [[nodiscard]] static std::optional<Qcow2Header> parse(std::string_view bytes);

    /// Both are empty if the header has none.
    std::string backing_file;
    std::string backing_format;
    bool has_data_file = false;
};

} // namespace gpuvm
