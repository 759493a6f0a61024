#pragma once

#include "gpuvm/protocol/report.hpp"

/// Chooses the MIG instances to test. Under MIG, one process may see the instances of other tenants, so each CUDA
/// worker is restricted to one instance.
namespace gpuvm::probe {

/// Returns one UUID for each card: the card's own, or under MIG that of one instance, which is an idle one if there is
/// any. Whole cards come first. `cuda` is what an unrestricted process sees, and `chosen` is the user's
/// CUDA_VISIBLE_DEVICES.
[[nodiscard]] std::vector<std::string> one_uuid_for_each_card(const protocol::Management& management,
                                                              const protocol::Cuda& cuda,
                                                              const std::optional<std::string>& chosen);

/// Whether an unrestricted process, which sees `cuda`, sees a MIG instance, or sees fewer than `cards` devices because
/// of MIG.
[[nodiscard]] bool needs_restricted_workers(const protocol::Management& management, const protocol::Cuda& cuda,
                                            std::size_t cards);

} // namespace gpuvm::probe
