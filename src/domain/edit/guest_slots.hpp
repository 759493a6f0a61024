#pragma once

#include "gpuvm/domain/edit/edit.hpp"

/// Chooses the guest PCI addresses of the devices that gpuvm adds.
namespace gpuvm {

/// Gives a guest address to each of gpuvm's devices that has none, or is not where `edit.placements` asks. Adds and
/// removes PCI controllers as needed. Throws `no-free-slot` or `machine-unsupported`.
void assign_guest_slots(Definition& definition, Ownership& ownership, const Edit& edit);

} // namespace gpuvm
