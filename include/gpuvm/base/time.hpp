#pragma once

#include <chrono>
#include <string>

namespace gpuvm {

/// By the wall clock, for records that outlive a boot.
using Time = std::chrono::sys_seconds;

[[nodiscard]] Time current_time();
/// "2025-03-01T09:30:00Z"
[[nodiscard]] std::string format_time(Time time);

} // namespace gpuvm
