#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

/// Sets of CPU numbers or NUMA node numbers.
namespace gpuvm {

/// A set of CPU numbers or of NUMA node numbers.
using NumberSet = std::set<std::uint32_t>;

/// Every number in a NumberSet is below this limit. No kernel and no libvirt numbers a CPU this high.
inline constexpr std::uint32_t number_set_limit = 16384;

/// Parses the notation of libvirt and of sysfs, such as "0-3,^2,8". Returns nothing for other text.
[[nodiscard]] std::optional<NumberSet> parse_number_set(std::string_view text);
/// Formats a set as libvirt writes it, such as "0-1,3".
[[nodiscard]] std::string format_number_set(const NumberSet& set);
/// Returns whether the two sets have a number in common.
[[nodiscard]] bool overlap(const NumberSet& first, const NumberSet& second);

} // namespace gpuvm
