#pragma once

#include "gpuvm/plan/checks/devices.hpp"
#include "gpuvm/plan/select/gpu_request.hpp"
#include "gpuvm/plan/select/selection.hpp"

/// Chooses free cards for a command.
namespace gpuvm {

/// Who asks.
struct ChoiceRequest {
    GpuRequest wanted;
    /// The devices that its domain has, or that it names. Its GPUs among them count towards the number.
    std::vector<PciAddress> present = {};
    std::vector<Code> forced = {};
    /// Its place in the queue. Without one, everybody who waits comes first.
    std::optional<std::uint64_t> ticket = {};
};

struct Choice {
    /// Those that it had, and those that are chosen. None if it is refused.
    std::vector<PciAddress> gpus = {};
    std::vector<std::string> reasons = {};
    /// `none-free`, `too-few-gpus` or `size-unsupported`.
    std::optional<Finding> refusal = {};
    /// For a Lease.
    std::vector<PciAddress> awaited = {};
};

/// The functions whose usage and condition the choice depends on.
[[nodiscard]] std::vector<PciAddress> functions_to_examine(const World& world, const ChoiceRequest& chooser);

/// Needs the layout of every GPU.
[[nodiscard]] Choice choose(const World& world, const ChoiceRequest& chooser);

/// Peers reach each other through cliques, unless they come with their NVSwitches.
[[nodiscard]] bool wants_cliques(const GpuRequest& wanted, const Selection& selection);

} // namespace gpuvm
