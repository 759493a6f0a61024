#include "gpuvm/plan/plan.hpp"

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

constexpr std::array<std::string_view, 11> action_names{
    "unplug", "persistence-off",  "bind",    "write-boot-rule", "install-hook",
    "define", "remove-boot-rule", "release", "persistence-on",  "plug",
    "start"};

} // namespace

std::vector<Claim> World::claims_on(PciAddress address) const {
    std::vector<Claim> found;
    for (auto [entry, end] = claims.equal_range(address); entry != end; ++entry) {
        found.push_back(entry->second);
    }
    return found;
}

std::string_view name_of(Action action) {
    return action_names.at(static_cast<std::size_t>(action));
}

std::optional<Action> action_named(std::string_view name) {
    const auto* found = std::find(action_names.begin(), action_names.end(), name);
    return found != action_names.end() ? std::optional(static_cast<Action>(found - action_names.begin()))
                                       : std::nullopt;
}

bool is_on_file(Action action) {
    return action == Action::write_rule || action == Action::remove_rule || action == Action::install_hook;
}

Plan empty_plan(const World& world) {
    return {.bindings = world.bindings, .boot_rules = world.boot_rules};
}

} // namespace gpuvm
