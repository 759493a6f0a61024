#pragma once

#include "gpuvm/host/host.hpp"

/// Tells how the host's PCI devices are connected. Except where noted, `read_device_layout` must have filled in the
/// devices first.
namespace gpuvm {

/// What traffic between two devices must cross, from the shortest path to the longest.
enum class Distance { same, one_switch, switches, root_complex, node, system };

/// Returns the name that `nvidia-smi topo` has for a distance: X, PIX, PXB, PHB, NODE or SYS.
[[nodiscard]] std::string_view name_of(Distance distance);
[[nodiscard]] Distance distance_between(const PciDevice& first, const PciDevice& second);

/// Returns "GPU", "NIC" or "NVSwitch".
[[nodiscard]] std::string_view device_kind_name(const PciDevice& device);

/// Returns the root bus above a device, as an address with slot and function 0.
[[nodiscard]] PciAddress root_complex_of(const PciDevice& device);
/// Returns the upstream port of each PCIe switch above a device, starting nearest to the root.
[[nodiscard]] std::vector<PciAddress> switches_above(const PciDevice& device);
/// Returns a device's NUMA node, or nothing if it is unknown. On a host with one node the kernel names none, so that
/// one node is returned.
[[nodiscard]] std::optional<std::uint32_t> numa_node_of(const Host& host, const PciDevice& device);

/// GPUs with the same key can form a peer-to-peer clique. The key is the GPU's NUMA node, or its root complex if the
/// node is unknown. Peer traffic passes the root complex, and is slow or lost between two CPU sockets.
using CliqueKey = std::pair<std::optional<std::uint32_t>, PciAddress>;
[[nodiscard]] CliqueKey clique_key(const Host& host, const PciDevice& gpu);

/// An HGX or DGX baseboard, with its GPUs and its NVSwitches.
struct Board {
    std::vector<PciAddress> gpus;
    std::vector<PciAddress> switches;
};

/// Returns the host's boards whose NVSwitches are PCI devices. It does not need `read_device_layout`.
[[nodiscard]] std::vector<Board> find_boards(const Host& host);

} // namespace gpuvm
