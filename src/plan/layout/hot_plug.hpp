#pragma once

#include "gpuvm/plan/select/selection.hpp"
#include "plan/layout/changes.hpp"

/// The part of a plan that adds cards to a running guest, removes them, or prepares a guest for that.
namespace gpuvm {

/// Sizes the memory windows of gpuvm's PCIe ports for hot-plug. A spare port gets windows that fit any card of the
/// host, and the port of a hot-pluggable card gets windows that fit this card.
[[nodiscard]] LayoutChanges size_hot_plug_ports(const World& world, const Definition& definition);

/// For attach --live, before the guest's layout is planned: chooses a free port in the running guest for each device
/// that the guest lacks, and puts the choice into `plan.edit.live_slots`.
void choose_live_slots(const World& world, const DomainState& domain, const Selection& selection, Plan& plan);

/// For attach --live, after the guest's layout is planned: adds a step::Plug for each of `plan.edit.live_slots`, with
/// the <hostdev> that the `edited` definition has.
void plan_plugs(const Host& host, const DomainState& domain, Definition edited, Plan& plan);

/// For detach --live: adds a step::Unplug for each of these functions that the running guest has, and changes `world`
/// as those steps will.
void plan_unplugs(World& world, const DomainState& domain, const std::vector<PciAddress>& functions, Plan& plan);

} // namespace gpuvm
