#pragma once

#include <cstddef>

namespace gpuvm::limits {

inline constexpr std::size_t xml_bytes = std::size_t{4} << 20U;
inline constexpr std::size_t json_bytes = std::size_t{16} << 20U;
inline constexpr std::size_t guest_output_bytes = std::size_t{16} << 20U;
inline constexpr int nesting = 100;

} // namespace gpuvm::limits
