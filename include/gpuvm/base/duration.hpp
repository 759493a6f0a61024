#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

/// Lengths of time, as users write them in options and in the configuration.
namespace gpuvm {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

/// Parses a duration such as "90s", "2h", "1h30m", "1.5m" or "500ms". A number without a unit means seconds. Returns
/// nothing for other text, or for more than a year.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text);
/// Formats a duration in the largest unit that divides it, such as "2m" or "1500ms".
[[nodiscard]] std::string format_duration(Duration duration);

} // namespace gpuvm
