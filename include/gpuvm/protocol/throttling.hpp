#pragma once

#include <array>
#include <string_view>

namespace gpuvm::protocol {

/// A reason why a GPU's clocks are held down: its bit in NVML, and its name in the metrics.
struct Throttling {
    unsigned long long bit;
    std::string_view name;
    /// The card's own protection has cut the clock to half or less.
    bool by_hardware;
};

namespace throttling {

/// Normal under load.
inline constexpr Throttling power_cap{0x4, "power-cap", false};
inline constexpr Throttling thermal{0x20, "thermal", false};

inline constexpr std::array<Throttling, 5> all{{power_cap,
                                                {0x8, "hardware-slowdown", true},
                                                thermal,
                                                {0x40, "hardware-thermal", true},
                                                {0x80, "power-brake", true}}};

} // namespace throttling
} // namespace gpuvm::protocol
