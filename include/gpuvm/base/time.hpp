#pragma once

#include <chrono>
#include <string>

/// Points in time by the wall clock.
namespace gpuvm {

/// A time by the wall clock. Records use it, because they outlive a reboot of the host.
using Time = std::chrono::sys_seconds;

[[nodiscard]] Time current_time();
/// Formats a time in UTC, such as "2025-03-01T09:30:00Z".
[[nodiscard]] std::string format_time(Time time);

} // namespace gpuvm
