#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/domain/definition.hpp"
#include "gpuvm/host/host.hpp"

/// The GPUs that a guest should have, according to its domain's definition.
namespace gpuvm {

/// The path to a device: its root bus, then the slot and function of each bridge and of the device. A guest numbers its
/// other buses as it likes, so this path is all that a definition and a guest agree on.
struct PciRoute {
    std::uint8_t root_bus = 0;
    std::vector<std::pair<std::uint8_t, std::uint8_t>> hops;

    bool operator==(const PciRoute&) const = default;
};

/// A host GPU that is attached to the domain.
struct AttachedGpu {
    PciDevice gpu;
    /// The card's other functions that the guest was given.
    std::vector<PciIdentity> functions = {};
    /// The GPU is in the stored definition, but not yet in the running guest.
    bool awaits_restart = false;
    std::optional<PciRoute> route = {};
};

/// The GPUs that a domain was given.
using Expectation = std::vector<AttachedGpu>;

/// Lists the GPUs in a domain's live and stored definitions.
[[nodiscard]] Expectation expect(const Host& host, const Definition& live, const Definition& stored);

/// Returns the extra time that the guest may need to boot. Before Linux 6.12 and QEMU 9.2, mapping large BARs is slow.
[[nodiscard]] Duration bar_mapping_time(const Expectation& expectation);

} // namespace gpuvm
