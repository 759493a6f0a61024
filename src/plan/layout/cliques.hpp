#pragma once

#include "plan/layout/changes.hpp"

namespace gpuvm {

/// For --p2p: tells the guest's driver which of gpuvm's GPUs can reach each other. They have aliases by now.
[[nodiscard]] LayoutChanges plan_cliques(const World& world, const Definition& definition);

/// `kvm-hidden`, if the definition has cliques and hides the hypervisor.
[[nodiscard]] Findings check_kvm_visible(const Definition& definition);

} // namespace gpuvm
