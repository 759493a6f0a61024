#include "gpuvm/nvidia/module_fit.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::nvidia {
namespace {

// Which flavour supports which generation is from NVIDIA's article "NVIDIA Transitions Fully Towards Open-Source GPU
// Kernel Modules".

/// The driver that a card older than Kepler needs. Branch 390 is the last for Fermi; older cards lost support earlier.
constexpr DriverNeeds needs_before_kepler{Flavour::closed, 0, 390};

/// Describes the driver to install, such as "branch 570 or newer with the open kernel module".
std::string suitable_driver(const DriverNeeds& needs) {
    std::string branch = needs.newest_branch ? fmt::format("branch {}", *needs.newest_branch)
                                             : fmt::format("branch {} or newer", needs.oldest_branch);
    if (needs.flavour == Flavour::any) {
        return branch;
    }
    return fmt::format("{} with the {} kernel module", branch,
                       needs.flavour == Flavour::open ? "open" : "closed (proprietary)");
}

} // namespace

std::optional<int> driver_branch(std::string_view version) {
    return parse_number<int>(version.substr(0, version.find('.')));
}

std::optional<Finding> check_module(PciId id, const std::string& name, std::string_view version, Flavour flavour) {
    if (!id.is_nvidia()) {
        return std::nullopt;
    }
    const auto known_needs = driver_needs(id);
    const DriverNeeds needs = known_needs.value_or(needs_before_kepler);
    const auto branch = driver_branch(version);
    const std::string install = fmt::format("install {}, and reboot", suitable_driver(needs));

    if (branch && needs.newest_branch && *branch > *needs.newest_branch) {
        return Finding{
            codes::driver_unsuitable, fmt::format("branch {} of NVIDIA's driver no longer supports {}", *branch, name),
            fmt::format("the kernel module has version {}, and {}", version,
                        known_needs ? fmt::format("branch {} is the last that supports this card", *needs.newest_branch)
                                    : "the card is older than Kepler"),
            known_needs ? install : "use a newer card"};
    }
    const auto generation = generation_of(id);
    if (branch && generation && *branch < generation->earliest_branch) {
        return Finding{
            codes::driver_too_old, "NVIDIA's driver is too old for " + name,
            fmt::format("the kernel module has version {}, and the card came out after branch {}", version, *branch),
            install};
    }
    if (flavour == Flavour::closed && needs.flavour == Flavour::open) {
        return Finding{
            codes::driver_unsuitable, name + " needs NVIDIA's open kernel module",
            "the kernel module is the closed one, which supports neither Grace Hopper nor Blackwell and later cards",
            install};
    }
    if (flavour == Flavour::open && needs.flavour == Flavour::closed) {
        return Finding{codes::driver_unsuitable, name + " needs NVIDIA's closed kernel module",
                       "the kernel module is the open one, which supports only Turing and later cards",
                       known_needs ? install : "use a newer card"};
    }
    return std::nullopt;
}

} // namespace gpuvm::nvidia
