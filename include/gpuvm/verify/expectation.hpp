#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/domain/definition.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

struct GivenGpu {
    PciDevice gpu;
    /// The card's other functions that the guest was given.
    std::vector<PciIdentity> functions = {};
    /// It is in the stored definition, and not yet in the running guest.
    bool awaits_restart = false;
};

/// The GPUs that a domain was given.
using Expectation = std::vector<GivenGpu>;

[[nodiscard]] Expectation expect(const Host& host, const Definition& live, const Definition& stored);

/// The `guest-pci` check for each: it is in the guest, with its IDs, its other functions and its BARs.
[[nodiscard]] std::vector<CheckResult> check_guest_pci(const Expectation& expectation, const protocol::System& guest);

/// How much longer the guest may take to boot. Before Linux 6.12 and QEMU 9.2, mapping large BARs is slow.
[[nodiscard]] Duration time_to_map(const Expectation& expectation);

} // namespace gpuvm
