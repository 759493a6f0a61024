#pragma once

#include "gpuvm/plan/checks/devices.hpp"
#include "gpuvm/plan/planners.hpp"

namespace gpuvm {

/// What `doctor` is asked about. With neither a domain nor a device, that is the whole host.
struct DoctorScope {
    std::optional<DomainState> domain;
    Selection selection;
    bool shared = false;
    bool all_vendors = false;
    /// Otherwise a card on VFIO may have an owner, though nothing claims it.
    bool owners_known = true;
};

/// The functions whose usage and condition the answer depends on.
[[nodiscard]] std::vector<PciAddress> functions_to_examine(const World& world, const DoctorScope& question);

/// For named devices, what `attach` or `bind` would find. For a domain's own, what would go wrong at its next start.
/// For the whole host, the latter for each card that has an owner, and the former for the rest.
[[nodiscard]] Findings examine(World world, const DoctorScope& question);

} // namespace gpuvm
