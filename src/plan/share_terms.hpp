#pragma once

#include "gpuvm/plan/share.hpp"

/// The part of the plan for a share that concerns the host's cards and its service, and no domain.
namespace gpuvm {

/// Gives `wanted` its cards, if they are this host's, and checks that they can take it. `wanted` comes with the cards
/// that the share has so far. Returns false after a refusal that leaves it without cards.
[[nodiscard]] bool place_share(const World& world, const ShareOptions& options, sharing::ShareRecord& wanted,
                               SharePlan& planned);

/// Adds the steps after which the service serves `wanted`, and checks that its guest can do with the new limit.
void plan_share_record(const World& world, const sharing::ShareRecord& wanted, ApplyTime when, Plan& plan);

} // namespace gpuvm
