#pragma once

#include "gpuvm/host/host.hpp"

/// How the host's devices are wired. All of it needs their layout to have been read.
namespace gpuvm {

/// What lies between two devices, nearest first.
enum class Distance { same, one_switch, switches, root_complex, node, system };

/// As nvidia-smi has them: X, PIX, PXB, PHB, NODE and SYS.
[[nodiscard]] std::string_view name_of(Distance distance);
[[nodiscard]] Distance distance_between(const PciDevice& first, const PciDevice& second);

/// "GPU", "NIC" or "NVSwitch".
[[nodiscard]] std::string_view kind_of(const PciDevice& device);

/// The root bus, as an address with slot and function 0.
[[nodiscard]] PciAddress root_complex_of(const PciDevice& device);
/// The upstream port of each PCIe switch above the device, from the top.
[[nodiscard]] std::vector<PciAddress> switches_above(const PciDevice& device);
/// On a host with one node, the kernel names none for a device.
[[nodiscard]] std::optional<std::uint32_t> node_of(const Host& host, const PciDevice& device);

/// A GPU's NUMA node, or else its root complex. Peer traffic passes the root complex, and is slow or lost between two
/// sockets.
using CliqueKey = std::pair<std::optional<std::uint32_t>, PciAddress>;
[[nodiscard]] CliqueKey clique_key(const Host& host, const PciDevice& gpu);

/// An HGX or DGX baseboard.
struct Board {
    std::vector<PciAddress> gpus;
    std::vector<PciAddress> switches;
};

/// Those whose NVSwitches are PCI devices. Needs no layout.
[[nodiscard]] std::vector<Board> find_boards(const Host& host);

} // namespace gpuvm
