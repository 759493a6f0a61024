#pragma once

#include "gpuvm/model/plan.hpp"

/// Whether devices are free to move. Each check returns everything that it finds.
namespace gpuvm {

/// `what` completes "could not check ...".
[[nodiscard]] Finding unchecked(const std::string& what);

/// The processes that hold the device. `nvidia-persistenced` is excused while persistence mode is on, since turning
/// that off makes it let go.
[[nodiscard]] Findings check_holders(const PciDevice& device);
/// Everything that would make an unbind hang at this moment: those, nvidia-drm, and an unknown persistence mode.
[[nodiscard]] Findings check_unheld(const PciDevice& device);
/// What the host would lose with the device, whenever it goes: disks, interfaces, the display.
[[nodiscard]] Findings check_dispensable(const PciDevice& device);
/// Both: whether the device can leave its driver now.
[[nodiscard]] Findings check_idle(const PciDevice& device);

/// Which claims of other domains stand in the way.
enum class Obstacle {
    any_claim,
    /// Those that need the device on VFIO now: all but that of a stopped domain which binds on start.
    vfio_claim,
    live_claim,
};

[[nodiscard]] bool stands_in_way(const Claim& claim, Obstacle obstacle);
/// `gpu-taken`, once for each slot. `own_uuid` is the domain whose claims do not count.
[[nodiscard]] Findings check_claims(const World& world, const std::vector<PciAddress>& functions,
                                    const std::string& own_uuid, Obstacle obstacle, const std::string& fix);

/// `quarantined`, for each of these functions that is.
[[nodiscard]] Findings check_quarantine(const World& world, const std::vector<PciAddress>& functions);

/// `device-moved`, unless the recorded device is still at its address. `undo` is the command that forgets the record.
[[nodiscard]] Findings check_unmoved(const Host& host, const PciIdentity& recorded, const std::string& undo);
/// The command that takes an address out of a domain.
[[nodiscard]] std::string detach_command_for(const std::string& domain, PciAddress address);

/// Whether an edit of the stored definition would take effect.
[[nodiscard]] Findings check_editable(const DomainState& domain);

/// The codes that --force accepts.
[[nodiscard]] std::vector<Code> forceable_codes();
void apply_force(Findings& findings, const std::vector<Code>& forced);

} // namespace gpuvm
