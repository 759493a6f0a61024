#pragma once

#include "gpuvm/protocol/report.hpp"

/// Under MIG, one process may see the instances of other tenants. So no tester may see more than one instance.
namespace gpuvm::probe {

/// A UUID for each card: its own, or under MIG that of one instance, which is an idle one if there is any. The whole
/// cards come first. `cuda` is what a process sees that is not confined, and `chosen` is the user's
/// CUDA_VISIBLE_DEVICES.
[[nodiscard]] std::vector<std::string> one_uuid_for_each_card(const protocol::Management& management,
                                                              const protocol::Cuda& cuda,
                                                              const std::optional<std::string>& chosen);

/// Whether that process sees a MIG instance, or MIG hides one of that many cards from it.
[[nodiscard]] bool needs_restricted_workers(const protocol::Management& management, const protocol::Cuda& cuda,
                                            std::size_t cards);

} // namespace gpuvm::probe
