#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace gpuvm {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

/// "90s", "2h", "1h30m", "1.5m", "500ms"; a bare number is seconds. At most a year.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text);
[[nodiscard]] std::string format_duration(Duration duration);

} // namespace gpuvm
