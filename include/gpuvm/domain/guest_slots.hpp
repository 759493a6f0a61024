#pragma once

#include "gpuvm/domain/ownership.hpp"

#include <set>

/// Room on the guest's PCI buses. In these addresses the bus is a controller's index, as in libvirt's XML.
namespace gpuvm {

[[nodiscard]] std::set<PciAddress> taken_addresses(const Definition& definition);

/// Function 0 of an empty slot: on PCI Express behind a root port of gpuvm's, which is added and recorded if none is
/// idle; otherwise on the root bus. Throws `machine-unsupported` or `no-free-slot`.
[[nodiscard]] PciAddress make_slot(Definition& definition, Ownership& ownership);

/// Removes gpuvm's root ports where that disturbs nothing.
void remove_idle_ports(Definition& definition, Ownership& ownership);

/// Gives an <address> element its domain, bus, slot and function.
void set_address(XmlElement element, PciAddress address);

} // namespace gpuvm
