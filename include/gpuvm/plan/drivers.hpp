#pragma once

#include "gpuvm/plan/plan.hpp"

/// The host half of a plan. It is added to `plan`, whose `bindings` start as the world's.
namespace gpuvm {

/// Checks and steps that put these functions on VFIO.
void plan_to_vfio(const World& world, const std::vector<PciAddress>& functions, Plan& plan);

/// Steps that give these functions back to the host. One that cannot go yet becomes release pending, and the reason is
/// returned. Functions that are pinned, that a definition names, or that gpuvm has no record of, stay as they are.
[[nodiscard]] std::vector<Finding> plan_to_host(const World& world, const std::vector<PciAddress>& functions,
                                                Plan& plan);

/// Those reasons as `release-pending` warnings, for commands that they do not stop.
[[nodiscard]] std::vector<Finding> as_pending(std::vector<Finding> obstacles);

} // namespace gpuvm
