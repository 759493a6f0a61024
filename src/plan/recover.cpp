#include "gpuvm/plan/planners.hpp"
#include "plan/drivers.hpp"

namespace gpuvm {

std::vector<PciAddress> functions_to_recover(const World& world, bool prune) {
    std::set<PciAddress> functions;
    for (const auto& [address, binding] : world.bindings) {
        // A pinned card that has left the host cannot be named to `unbind` any more.
        const PciDevice* device = world.host.find(address);
        if (binding.pinned ? prune && (device == nullptr || binding.device != *device)
                           : prune || binding.release_pending) {
            functions.insert(address);
        }
    }
    for (const auto& [address, identity] : prune ? world.boot_rules : BootRules()) {
        if (!world.bindings.contains(address)) {
            functions.insert(address);
        }
    }
    return {functions.begin(), functions.end()};
}

Plan plan_recover(const World& world, const std::vector<PciAddress>& functions) {
    Plan plan = empty_plan(world);
    for (const PciAddress address : functions) {
        if (const auto known = plan.bindings.find(address); known != plan.bindings.end()) {
            known->second.pinned = false;
        }
    }
    plan.findings = as_pending(plan_to_host(world, functions, plan));
    for (const Step& step : plan.steps) {
        if (step.action == Action::release && step.device && world.host.at(*step.device).pci_class.is_display()) {
            plan.gpus.push_back(*step.device);
        }
    }
    return plan;
}

} // namespace gpuvm
