#pragma once

#include "gpuvm/plan/plan.hpp"

/// Each check returns everything that it finds.
namespace gpuvm {

using Findings = std::vector<Finding>;

void append(Findings& findings, const Findings& more);

/// `iommu-off` and `group-shared`. `present` are functions that are in the domain already.
[[nodiscard]] Findings check_isolation(const Host& host, const std::vector<PciAddress>& moving,
                                       const std::vector<PciAddress>& present);

/// Whether the device can leave its driver now: holders, disks, interfaces, the display.
[[nodiscard]] Findings check_idle(const PciDevice& device);

/// The part of `check_idle` that can change within a moment. `nvidia-persistenced` is excused while persistence mode
/// is on, since turning that off makes it let go.
[[nodiscard]] Findings check_holders(const PciDevice& device);

/// Which claims of other domains stand in the way.
enum class Obstacle { any_claim, live_claim };

/// `gpu-taken`, once for each slot. `own_uuid` is the domain whose claims do not count.
[[nodiscard]] Findings check_claims(const World& world, const std::vector<PciAddress>& functions,
                                    const std::string& own_uuid, Obstacle obstacle, const std::string& fix);

/// Whether an edit of the stored definition would take effect.
[[nodiscard]] Findings check_editable(const DomainState& domain);

/// The codes that --force accepts.
[[nodiscard]] std::vector<Code> forceable_codes();
void apply_force(Findings& findings, const std::vector<Code>& forced);

} // namespace gpuvm
