#pragma once

#include <cstddef>

/// Limits on the size and depth of input, so that a wrong or hostile file cannot exhaust memory or the stack.
namespace gpuvm::limits {

inline constexpr std::size_t xml_bytes = std::size_t{4} << 20U;
inline constexpr std::size_t json_bytes = std::size_t{16} << 20U;
inline constexpr std::size_t guest_output_bytes = std::size_t{16} << 20U;
/// The most levels of elements in XML, and of objects and arrays in JSON.
inline constexpr int nesting = 100;

} // namespace gpuvm::limits
