#pragma once

#include "plan/layout/changes.hpp"

namespace gpuvm {

struct NumaPlan {
    LayoutChanges changes;
    /// The guest's node for each host node. Empty if the guest has only one.
    std::map<std::uint32_t, std::uint32_t> guest_nodes = {};
};

/// For --numa. `definition` has none of gpuvm's settings, and `previous_cpus` are the CPUs that gpuvm gave it before,
/// which it keeps where it can.
[[nodiscard]] NumaPlan plan_numa(const World& world, const Definition& definition, const NumberSet& previous_cpus);

/// `numa-far`, for each node with a card that the definition's own pinning stays away from.
[[nodiscard]] Findings check_pinning(const Host& host, const Definition& definition);

} // namespace gpuvm
