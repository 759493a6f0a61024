#pragma once

#include "gpuvm/plan/select/selection.hpp"
#include "plan/layout/changes.hpp"

namespace gpuvm {

/// The windows of gpuvm's ports for hot-plug: a reserved one for any of the host's cards, and another for its own.
[[nodiscard]] LayoutChanges size_hot_plug_ports(const World& world, const Definition& definition);

/// For attach --live, before the edit is worked out: chooses a free place in the running guest for each device that it
/// lacks, and puts it into `plan.edit.live_slots`.
void choose_live_slots(const World& world, const DomainState& domain, const Selection& selection, Plan& plan);
/// And afterwards: a `plug` step for each of those, as `edited` has it.
void plan_plugs(const Host& host, const DomainState& domain, Definition edited, Plan& plan);

/// For detach --live: an `unplug` step for each of these functions that the running guest has. `world` is left as it
/// will be after them.
void plan_unplugs(World& world, const DomainState& domain, const std::vector<PciAddress>& functions, Plan& plan);

} // namespace gpuvm
