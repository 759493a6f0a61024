#include "gpuvm/plan/drivers.hpp"
#include "gpuvm/plan/planners.hpp"

namespace gpuvm {

std::vector<PciAddress> functions_to_recover(const Bindings& bindings, bool prune) {
    std::vector<PciAddress> functions;
    for (const auto& [address, binding] : bindings) {
        if (!binding.pinned && (prune || binding.release_pending)) {
            functions.push_back(address);
        }
    }
    return functions;
}

Plan plan_recover(const World& world, const std::vector<PciAddress>& functions) {
    Plan plan{.bindings = world.bindings};
    plan.findings = as_pending(plan_to_host(world, functions, plan));
    for (const Step& step : plan.steps) {
        if (step.action == Action::release && step.device && world.host.at(*step.device).pci_class.is_display()) {
            plan.gpus.push_back(*step.device);
        }
    }
    return plan;
}

} // namespace gpuvm
