#include "gpuvm/prepare/driver_requirements.hpp"

#include "gpuvm/base/error.hpp"

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

nvidia::DriverNeeds require_driver_needs(const PciIdentity& gpu) {
    const auto needs = nvidia::driver_needs(gpu.id);
    if (!needs) {
        throw Error(codes::guest_unsupported, gpu.address.str() + " is older than Kepler",
                    "no distribution has a driver with CUDA for it any more", "use a newer card");
    }
    return *needs;
}

/// Returns whether the devices are a B200 or B300 board that needs its switches. Those switches are not PCI devices, so
/// this looks at the board's other parts. A single card does not need them, unless it comes with the four ConnectX
/// functions that manage them.
bool has_blackwell_switches(const std::vector<PciIdentity>& devices) {
    const auto gpus = std::ranges::count_if(devices, [](const PciIdentity& one) {
        return one.is_nvidia_gpu() && nvidia::board_of(one.id) == nvidia::Board::nvswitch_blackwell;
    });
    const auto bridges = std::ranges::count_if(devices, &PciIdentity::is_connectx);
    return gpus > 1 || (gpus == 1 && bridges >= 4);
}

} // namespace

std::string_view name_of(Repository repository) {
    return std::array<std::string_view, 3>{"auto", "distribution", "nvidia"}.at(static_cast<std::size_t>(repository));
}

DriverRequirements driver_requirements(const std::vector<PciIdentity>& devices) {
    DriverRequirements all;
    all.fabric = all.subnet_manager = has_blackwell_switches(devices);
    for (const PciIdentity& device : devices) {
        all.fabric = all.fabric || device.is_nvswitch();
        if (!device.is_nvidia_gpu()) {
            continue;
        }
        const auto both = nvidia::combine_driver_needs({all.flavour, all.oldest_branch, all.newest_branch},
                                                       require_driver_needs(device));
        if (!both) {
            throw Error(codes::guest_unsupported, "no single driver supports all of these cards",
                        device.address.str() + " needs another branch or kernel module than the others",
                        "give the old and the new cards to different guests");
        }
        all.flavour = both->flavour;
        all.oldest_branch = both->oldest_branch;
        all.newest_branch = both->newest_branch;
    }
    return all;
}

} // namespace gpuvm
