#pragma once

#include "plan/layout/changes.hpp"

/// Makes room for the cards' BARs in a guest's physical address space. A BAR is a range of addresses through which the
/// guest reaches a card's memory. The firmware puts large BARs into the 64-bit MMIO window, above the guest's RAM.
namespace gpuvm {

/// The changes that a guest's address space needs, and facts about that address space.
struct AddressSpace {
    LayoutChanges changes;
    /// The size of the 64-bit window that the firmware gives an empty PCIe port by itself, once the changes are made.
    std::uint64_t port_padding = 0;
    /// Whether the guest's CPU, before the changes, has addresses that the host cannot map.
    bool is_too_wide = false;
};

/// Returns what the definition needs so that its firmware gives every BAR an address that the host can map: a larger
/// 64-bit window, another number of address bits, or 1 GiB pages. If no setting would do, the changes hold a
/// `mmio-window` or `address-width` finding.
[[nodiscard]] AddressSpace fit_address_space(const Host& host, const Definition& definition,
                                             const Hypervisor& hypervisor);

} // namespace gpuvm
