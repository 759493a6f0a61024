#pragma once

#include "gpuvm/host/usage.hpp"
#include "gpuvm/plan/plan.hpp"
#include "gpuvm/virt/connection.hpp"

namespace gpuvm {

/// What a plan acts on.
struct Target {
    const virt::Connection& connection;
    UsageReader& usage;
    /// Null if the plan has no step on a domain.
    const virt::Domain* domain;
    Path state_dir;
};

/// Runs the steps, and returns any warnings. If one fails, undoes them in reverse and throws with exit 5, or with exit
/// 6 if that fails too. The caller holds the host's lock.
[[nodiscard]] std::vector<Finding> execute(const Plan& plan, const World& world, const Target& target);

} // namespace gpuvm
