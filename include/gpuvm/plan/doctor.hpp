#pragma once

#include "gpuvm/model/plan.hpp"
#include "gpuvm/plan/select/selection.hpp"

/// The checks of `gpuvm doctor`.
namespace gpuvm {

/// What `doctor` is asked to check. Without a domain and without a selected device, it checks the whole host.
struct DoctorScope {
    std::optional<DomainState> domain;
    Selection selection;
    /// True for --shared.
    bool shared = false;
    /// True for --all-vendors.
    bool all_vendors = false;
    /// False if libvirt could not be asked. A card on VFIO may then have an owner, although it has no claim.
    bool owners_known = true;
};

/// Returns the functions whose `usage` and `condition` must be read before `diagnose` is called.
[[nodiscard]] std::vector<PciAddress> functions_to_diagnose(const World& world, const DoctorScope& scope);

/// Returns doctor's findings. For a card that the user has named, or that has no owner, they are what `attach` or
/// `bind` would find. For a card that a domain has, they are what would go wrong at the domain's next start.
[[nodiscard]] Findings diagnose(World world, const DoctorScope& scope);

} // namespace gpuvm
