#include "gpuvm/plan/checks.hpp"
#include "gpuvm/plan/drivers.hpp"
#include "gpuvm/plan/planners.hpp"

namespace gpuvm {

Plan plan_bind(const World& world, const Selection& selection) {
    Plan plan{.gpus = selection.gpus(), .bindings = world.bindings};
    const std::vector<PciAddress> functions = selection.functions();
    append(plan.findings, check_isolation(world.host, functions, {}));
    plan_to_vfio(world, functions, plan);
    for (const PciAddress address : functions) {
        Binding& binding = plan.bindings[address];
        binding.device = world.host.at(address).identity();
        binding.pinned = true;
    }
    return plan;
}

Plan plan_unbind(const World& world, const Selection& selection) {
    Plan plan{.gpus = selection.gpus(), .bindings = world.bindings};
    std::vector<PciAddress> functions = selection.functions();
    // A function that somebody else put on VFIO goes back too, since the user asks for it by name.
    std::erase_if(functions, [&](PciAddress address) {
        return !world.host.at(address).on_vfio() && !world.bindings.contains(address);
    });
    for (const PciAddress address : functions) {
        Binding& binding = plan.bindings[address];
        binding.device = world.host.at(address).identity();
        binding.pinned = false;
    }
    plan.findings = check_claims(world, functions, "", Obstacle::any_claim, "detach it from that domain first");
    if (plan.findings.empty()) {
        plan.findings = plan_to_host(world, functions, plan);
    }
    return plan;
}

} // namespace gpuvm
