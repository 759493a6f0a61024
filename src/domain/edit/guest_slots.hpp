#pragma once

#include "gpuvm/domain/edit.hpp"

namespace gpuvm {

/// Gives a guest address to each of gpuvm's devices that lacks one or is not at its site, and adds and removes the
/// controllers for that. Throws `no-free-slot` or `machine-unsupported`.
void assign_guest_slots(Definition& definition, Ownership& ownership, const Edit& edit);

} // namespace gpuvm
