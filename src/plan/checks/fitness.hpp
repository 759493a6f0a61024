#pragma once

#include "gpuvm/plan/checks/devices.hpp"

/// Whether devices would work in a guest on this host. `moving` are the functions in question, and `present` those
/// that are in the domain already.
namespace gpuvm {

/// `iommu-off` and `group-shared`, which need no more than `read_host` gives.
[[nodiscard]] Findings check_isolation(const Host& host, const std::vector<PciAddress>& moving,
                                       const std::vector<PciAddress>& present);
/// Those, the condition of each device, and the platform. One `unchecked` warning lists what is not known.
[[nodiscard]] Findings check_fitness(const Host& host, const std::vector<PciAddress>& moving,
                                     const std::vector<PciAddress>& present);
/// `memory-short`, as errors.
[[nodiscard]] Findings check_memory(const Host& host, const Definition& definition, bool is_session);
/// The same for a running guest that is about to get its first device. `resident` is what it has already.
[[nodiscard]] Findings check_live_memory(const Host& host, const Definition& live, std::uint64_t resident);

} // namespace gpuvm
