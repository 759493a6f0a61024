#pragma once

#include "plan/layout/changes.hpp"

namespace gpuvm {

struct AddressSpace {
    LayoutChanges changes;
    /// The 64-bit window that the firmware then gives an empty port by itself.
    std::uint64_t port_padding = 0;
    /// The guest's CPU has addresses that the host cannot map.
    bool is_too_wide = false;
};

/// What the definition lacks for its firmware to assign every BAR at an address that the host can map: a 64-bit window,
/// an address width, 1 GiB pages. `mmio-window` or `address-width` if there is no way.
[[nodiscard]] AddressSpace fit_address_space(const Host& host, const Definition& definition,
                                             const Hypervisor& hypervisor);

} // namespace gpuvm
