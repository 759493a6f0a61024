#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/nvidia/cards.hpp"

/// Checks whether a release and flavour of NVIDIA's kernel module can drive a card.
namespace gpuvm::nvidia {

/// Returns the branch of a driver version, such as 580 for "580.95.05".
[[nodiscard]] std::optional<int> driver_branch(std::string_view version);

/// Returns a finding if the kernel module certainly does not support the card, and otherwise nothing.
/// `name` is what the finding calls the card. `version` is such as "580.95.05", and empty if it is unknown.
/// `flavour` is `any` if it is unknown.
[[nodiscard]] std::optional<Finding> check_module(PciId id, const std::string& name, std::string_view version,
                                                  Flavour flavour);

} // namespace gpuvm::nvidia
