#pragma once

#include <array>
#include <string_view>

/// The reasons for which NVML says that a GPU runs below its full clock.
namespace gpuvm::protocol {

/// One reason for throttling: its bit in NVML, and its name in the metrics.
struct Throttling {
    unsigned long long bit;
    std::string_view name;
    /// The card's own protection has cut the clock to half or less.
    bool by_hardware;
};

namespace throttling {

/// The GPU is at its power limit, which is normal under load.
inline constexpr Throttling power_cap{0x4, "power-cap", false};
inline constexpr Throttling thermal{0x20, "thermal", false};
/// NVML also reports a hardware slowdown for a moment while the clocks change.
inline constexpr Throttling hardware_slowdown{0x8, "hardware-slowdown", true};
inline constexpr Throttling hardware_thermal{0x40, "hardware-thermal", true};
inline constexpr Throttling power_brake{0x80, "power-brake", true};

inline constexpr std::array all{power_cap, hardware_slowdown, thermal, hardware_thermal, power_brake};

} // namespace throttling
} // namespace gpuvm::protocol
