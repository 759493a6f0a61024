#pragma once

#include "gpuvm/domain/machine.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

inline constexpr std::uint64_t mebibyte = std::uint64_t{1} << 20U;
inline constexpr std::uint64_t gibibyte = std::uint64_t{1} << 30U;

[[nodiscard]] constexpr std::uint64_t align_up(std::uint64_t value, std::uint64_t alignment) {
    return (value + alignment - 1) / alignment * alignment;
}

/// A range of guest addresses that has yet to be placed.
struct AlignedSize {
    std::uint64_t size = 0;
    std::uint64_t alignment = mebibyte;
};

/// The two windows that a port needs for some devices, each a power of two or 0.
struct PortWindows {
    std::uint64_t high = 0;
    /// Below 4 GiB.
    std::uint64_t low = 0;
};

[[nodiscard]] PortWindows windows_for(const Host& host, const std::vector<PciAddress>& functions);
/// The 64-bit window that a definition reserves on a port; 0 if it leaves that to the firmware.
[[nodiscard]] std::uint64_t reserved_window(const Definition& definition, const Bus& port);

/// A guest's 64-bit BARs, in its tree of buses.
class BarDemand {
public:
    BarDemand(const Host& host, const Definition& definition, Firmware firmware);

    /// As the firmware lays them out, if it gives each port at least `padding`.
    [[nodiscard]] AlignedSize total_size(std::uint64_t padding) const;
    [[nodiscard]] long reserved_ports() const;
    /// Such as "2 BARs of 128 GiB".
    [[nodiscard]] std::string describe() const;

private:
    struct BusBars {
        std::uint32_t parent = 0;
        BusKind kind = BusKind::other;
        std::uint64_t reserved = 0;
        std::vector<AlignedSize> bars = {};
    };

    Firmware firmware_;
    /// By controller index; 0 is the root bus.
    std::map<std::uint32_t, BusBars> buses_;
    std::map<std::uint64_t, int, std::greater<>> bar_counts_by_size_;
};

} // namespace gpuvm
