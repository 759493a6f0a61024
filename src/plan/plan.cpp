#include "gpuvm/plan/plan.hpp"

#include <array>

namespace gpuvm {

std::vector<Claim> World::claims_on(PciAddress address) const {
    std::vector<Claim> found;
    for (auto [entry, end] = claims.equal_range(address); entry != end; ++entry) {
        found.push_back(entry->second);
    }
    return found;
}

std::string_view name_of(Action action) {
    constexpr std::array<std::string_view, 6> names{"persistence-off", "bind",           "define",
                                                    "release",         "persistence-on", "start"};
    return names.at(static_cast<std::size_t>(action));
}

Bindings interim_bindings(const World& world, const Plan& plan) {
    Bindings interim = world.bindings;
    const auto set_in_motion = [&](Binding binding) {
        binding.pinned = false;
        binding.release_pending = true;
        interim[binding.device.address] = binding;
    };
    for (const auto& [address, binding] : plan.bindings) {
        if (binding.release_pending) {
            set_in_motion(binding);
        }
    }
    for (const Step& step : plan.steps) {
        if (!step.device) {
            continue;
        }
        const auto before = world.bindings.find(*step.device);
        const bool was_known = before != world.bindings.end();
        if (step.action == Action::release) {
            set_in_motion(was_known ? before->second : Binding{world.host.at(*step.device).identity()});
        } else if (step.action == Action::bind && !(was_known && before->second.pinned)) {
            set_in_motion(plan.bindings.at(*step.device));
        }
    }
    return interim;
}

} // namespace gpuvm
