#pragma once

#include "gpuvm/domain/definition.hpp"

#include <map>
#include <set>

/// The guest's PCI tree, as its definition has it. The bus of a guest address is the index of a controller.
namespace gpuvm {

enum class Chipset { i440fx, q35, arm_virt };

/// Throws `machine-unsupported` for any other.
[[nodiscard]] Chipset chipset_of(const Definition& definition);

enum class BusKind { root_port, expander, switch_upstream, switch_downstream, other };

/// libvirt's name for such a controller.
[[nodiscard]] const char* controller_model(BusKind kind, Chipset chipset);

struct Bus {
    XmlElement element;
    BusKind kind = BusKind::other;
    /// Empty for the root bus, or if libvirt is yet to choose.
    std::optional<PciAddress> place;

    /// It takes one device, which can be hot-plugged.
    [[nodiscard]] bool is_port() const { return kind == BusKind::root_port || kind == BusKind::switch_downstream; }
    /// The guest node of an expander.
    [[nodiscard]] std::optional<std::uint32_t> node() const;
};

/// By index.
using Buses = std::map<std::uint32_t, Bus>;

[[nodiscard]] Buses read_buses(const Definition& definition);
/// The indexes of the buses above a guest address, nearest first, without the root bus.
[[nodiscard]] std::vector<std::uint32_t> buses_above(const Buses& buses, PciAddress address);

/// Every guest address that the definition gives to a device or a controller.
[[nodiscard]] std::set<PciAddress> taken_addresses(const Definition& definition);
[[nodiscard]] bool is_idle(const std::set<PciAddress>& taken, std::uint32_t bus);
/// The first slot of the root bus that suits a new device, if any is free.
[[nodiscard]] std::optional<PciAddress> free_root_slot(const Definition& definition);

/// Sets the four attributes of an <address>.
void set_address(XmlElement element, PciAddress address);
/// Puts a device at a guest address.
void place(XmlElement device, PciAddress address);
/// The alias that a user gave a device, if libvirt would keep it.
[[nodiscard]] std::optional<std::string> alias_of(XmlElement device);
/// Unless it has one.
void ensure_alias(XmlElement device, const std::string& alias);

} // namespace gpuvm
