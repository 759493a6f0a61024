#include "gpuvm/plan/recovery.hpp"

#include "gpuvm/plan/checks/devices.hpp"
#include "plan/drivers.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

bool has_passed_turning_point(const World& world, const Journal& journal,
                              const std::optional<std::string>& stored_xml) {
    if (journal.target) {
        return !find_omission(Definition(stored_xml.value_or("<domain/>")), journal.target->edit);
    }
    return std::all_of(journal.steps.begin(), journal.steps.end(), [&](const Step& step) {
        const PciDevice* device = step.device ? world.host.find(*step.device) : nullptr;
        return device == nullptr || ((step.action != Action::bind || device->on_vfio()) &&
                                     (step.action != Action::write_rule || world.boot_rules.contains(device->address)));
    });
}

/// Marks as release pending what the settlement has to give back, and returns those addresses.
std::vector<PciAddress> mark_returning(World& world, const Journal& journal, bool finishes) {
    const Bindings& records = finishes ? journal.before : journal.after;
    std::vector<PciAddress> returning;
    for (const Step& step : journal.steps) {
        const bool returns = finishes ? step.action == Action::release || step.action == Action::persistence_on
                                      : step.action == Action::bind;
        const PciDevice* device = returns && step.device ? world.host.find(*step.device) : nullptr;
        if (device == nullptr || (!returning.empty() && returning.back() == device->address)) {
            continue;
        }
        const auto record = records.find(device->address);
        Binding binding = record != records.end() ? record->second : Binding{device->identity()};
        binding.pinned = false;
        binding.release_pending = true;
        world.bindings[device->address] = binding;
        returning.push_back(device->address);
    }
    return returning;
}

} // namespace

std::optional<Journal> journal_for(const World& world, const Plan& plan, const DomainState* domain,
                                   const std::string& connection) {
    const auto is_on_device = [](const Step& step) { return step.device.has_value(); };
    if (plan.bindings == world.bindings ? std::none_of(plan.steps.begin(), plan.steps.end(), is_on_device)
                                        : plan.steps.empty()) {
        return std::nullopt;
    }
    Journal journal{{}, plan.steps, world.bindings, plan.bindings};
    if (domain != nullptr && find_omission(Definition(domain->stored_xml), devices_of(plan.edit))) {
        journal.target = {connection, domain->uuid, devices_of(plan.edit)};
    }
    return journal;
}

RecoveryPlan plan_recovery(World world, const Journal& journal, const std::optional<std::string>& stored_xml) {
    RecoveryPlan settlement{has_passed_turning_point(world, journal, stored_xml), {}, {}};
    world.bindings = settlement.finishes ? journal.after : journal.before;
    const std::vector<PciAddress> returning = mark_returning(world, journal, settlement.finishes);
    settlement.fallback = world.bindings;
    if (!settlement.finishes) {
        // A definition that names these devices did so before, when they were the host's.
        std::erase_if(world.claims, [](const auto& entry) { return !entry.second.live; });
    }

    Plan& plan = settlement.plan = empty_plan(world);
    for (const Step& step : journal.steps) {
        if (step.device && step.action == (settlement.finishes ? Action::remove_rule : Action::write_rule)) {
            plan_rule_removal(world, *step.device, plan);
        }
    }
    plan.findings = as_pending(plan_release(world, returning, plan));
    if (!settlement.finishes) {
        plan.bindings.insert(journal.before.begin(), journal.before.end());
        for (const auto& [address, binding] : journal.before) {
            if (binding.pinned) { // even if the device could not go back
                plan.bindings[address] = settlement.fallback[address] = binding;
            }
        }
    }
    return settlement;
}

} // namespace gpuvm
