#include "gpuvm/model/plan.hpp"

#include "gpuvm/base/ranges.hpp"

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

constexpr std::array<std::string_view, 12> action_names{
    "unplug",  "persistence-off", "bind", "write-boot-rule", "install-hook", "define", "remove-boot-rule",
    "release", "persistence-on",  "plug", "start",           "reclaim"};

} // namespace

std::vector<Claim> World::claims_on(PciAddress address) const {
    std::vector<Claim> found;
    for (auto [entry, end] = claims.equal_range(address); entry != end; ++entry) {
        found.push_back(entry->second);
    }
    return found;
}

const Lease* World::lease_on(PciAddress address) const {
    const auto found = std::ranges::find_if(leases, [&](const Lease& lease) { return has(lease.functions, address); });
    return found != leases.end() ? &*found : nullptr;
}

void World::claim_leased_cards() {
    for (const Lease& lease : leases) {
        for (const PciAddress function : lease.functions) {
            claims.emplace(function, Claim{lease.id.name(), lease.id.uuid()});
        }
    }
}

void World::forget_job(const Lease& lease) {
    std::erase_if(leases, [&](const Lease& one) { return one.id == lease.id; });
    std::erase_if(claims, [&](const auto& entry) { return entry.second.uuid == lease.id.uuid(); });
    give_up(bindings, lease.functions);
}

void give_up(Bindings& bindings, const std::vector<PciAddress>& functions) {
    for (const PciAddress function : functions) {
        if (const auto binding = bindings.find(function); binding != bindings.end() && !binding->second.pinned) {
            binding->second.release_pending = true;
        }
    }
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
