#include "gpuvm/prepare/recipe.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/plan/abilities.hpp"

#include <array>

namespace gpuvm {
namespace {

// IDs up to here that are in no generation are Fermi's or older. Those after it are newer than the table.
constexpr std::uint16_t first_maxwell = 0x1340;
constexpr Generation newest_generation{0, {12, 0}, 580};

Recipe recipe_of(const PciIdentity& gpu) {
    const auto known = generation_of(gpu.id);
    if (!known && gpu.id.device < first_maxwell) {
        throw Error(codes::guest_unsupported, gpu.address.str() + " is older than Kepler",
                    "no distribution has a driver with CUDA for it any more", "use a newer card");
    }
    const auto [first_id, capability, branch] = known.value_or(newest_generation);
    if (capability < protocol::Version{7, 5}) {
        return {Flavour::closed, branch, capability.major == 3 ? 470 : 580};
    }
    return {capability.major >= 10 ? Flavour::open : Flavour::any, branch};
}

} // namespace

std::string_view name_of(Flavour flavour) {
    return std::array<std::string_view, 3>{"any", "open", "closed"}.at(static_cast<std::size_t>(flavour));
}

std::string_view name_of(Repository repository) {
    return std::array<std::string_view, 3>{"auto", "distribution", "nvidia"}.at(static_cast<std::size_t>(repository));
}

Recipe recipe_for(const std::vector<PciIdentity>& devices) {
    Recipe all;
    for (const PciIdentity& device : devices) {
        all.fabric = all.fabric || device.is_nvswitch();
        if (!device.is_nvidia_gpu()) {
            continue;
        }
        const Recipe one = recipe_of(device);
        const bool clashes = one.flavour != Flavour::any && all.flavour != Flavour::any && one.flavour != all.flavour;
        all.flavour = std::max(all.flavour, one.flavour);
        all.oldest_branch = std::max(all.oldest_branch, one.oldest_branch);
        if (one.newest_branch) {
            all.newest_branch = std::min(all.newest_branch.value_or(*one.newest_branch), *one.newest_branch);
        }
        if (clashes || all.oldest_branch > all.newest_branch.value_or(all.oldest_branch)) {
            throw Error(codes::guest_unsupported, "no one driver serves all of these cards",
                        device.address.str() + " needs another branch or kernel module than the others",
                        "give the old and the new cards to different guests");
        }
    }
    return all;
}

} // namespace gpuvm
