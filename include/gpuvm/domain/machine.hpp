#pragma once

#include "gpuvm/domain/buses.hpp"

namespace gpuvm {

enum class Firmware { seabios, uefi };

/// The guest's CPU, as far as it decides which addresses exist.
struct GuestCpu {
    /// It has the host's physical bits, whatever `bits` says.
    bool uses_host_address_bits = false;
    /// QEMU's phys-bits and host-phys-bits-limit.
    std::optional<std::uint32_t> bits = {};
    std::optional<std::uint32_t> limit = {};
    /// Empty if it has them where the host does.
    std::optional<bool> gigabyte_pages = false;
    /// The user's -cpu in <qemu:commandline>, which replaces libvirt's.
    std::optional<std::string> argument = {};
};

/// The size that the user gave the 64-bit window.
struct WindowSetting {
    std::uint64_t bytes = 0;
    /// The value of -fw_cfg or -machine that has it. Empty for <pcihole64>.
    std::optional<std::string> argument = {};
};

/// What decides where a guest's BARs can go.
struct Machine {
    Chipset chipset = Chipset::q35;
    Firmware firmware = Firmware::seabios;
    bool is_emulated = false;
    GuestCpu cpu = {};
    std::optional<WindowSetting> window = {};
    /// With the room for memory that may be hot-plugged.
    std::uint64_t memory = 0;
    /// <pcihole64>. On x86 it sizes no window of the firmware's, but QEMU wants addresses for it.
    std::uint64_t pcihole64 = 0;
};

inline constexpr std::string_view ovmf_window_name = "opt/ovmf/X-PciMmio64Mb";
inline constexpr std::string_view arm_window_name = "highmem-mmio-size";

/// Throws `bad-xml` or `machine-unsupported`.
[[nodiscard]] Machine read_machine(const Definition& definition);

} // namespace gpuvm
