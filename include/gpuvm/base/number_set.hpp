#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace gpuvm {

/// CPUs or NUMA nodes.
using NumberSet = std::set<std::uint32_t>;

/// No kernel and no libvirt numbers a CPU this high.
inline constexpr std::uint32_t number_set_limit = 16384;

/// The notation of libvirt and of sysfs, such as "0-3,^2,8".
[[nodiscard]] std::optional<NumberSet> parse_number_set(std::string_view text);
/// As libvirt would write it.
[[nodiscard]] std::string format_number_set(const NumberSet& set);
[[nodiscard]] bool overlap(const NumberSet& first, const NumberSet& second);

} // namespace gpuvm
