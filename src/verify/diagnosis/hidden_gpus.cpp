#include "verify/diagnosis/hidden_gpus.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

using protocol::GuestDevice;

bool has_failed_to_start(const GuestFacts& facts, const GuestDevice& gpu) {
    using namespace protocol::nvml_results;
    const bool is_refused = has(std::array{insufficient_power, irq_issue, gpu_is_lost, reset_required},
                                facts.management.result_for(gpu.identity.address));
    return !facts.management.lists(gpu.identity.address) &&
           (is_refused || !gpu.answers || (gpu.driver == "nvidia" && facts.explain_by_log(gpu.identity.address, "")));
}

/// Whether a list such as CUDA_VISIBLE_DEVICES leaves the GPU out on purpose: CUDA sees everything in the list, so the
/// GPU is not in it.
bool is_left_out_by(std::string_view list, const GuestFacts& facts, const GuestDevice& gpu) {
    const std::vector<std::string_view> entries = protocol::parse_device_list(list);
    // Several MIG instances may be of one card, and only one of them is tested.
    const auto instances = std::ranges::count_if(entries, [](auto entry) { return entry.starts_with("MIG-"); });
    const bool is_met = std::ssize(facts.cuda.devices) >= std::ssize(entries) - instances + (instances > 0 ? 1 : 0);
    // A card that does not start passes its number on to the next, so a number may have meant that card.
    const bool has_numbers =
        std::ranges::any_of(entries, [](auto entry) { return parse_number<unsigned>(entry).has_value(); });
    return is_met && !(has_numbers && has_failed_to_start(facts, gpu)) &&
           !protocol::list_has_uuid(list, facts.management.of(gpu.identity.address).uuid);
}

} // namespace

std::optional<std::string> why_hidden(const GuestFacts& facts, const GuestDevice& gpu) {
    const protocol::System& system = facts.system;
    if (facts.cuda.sees(gpu.identity.address)) {
        return std::nullopt;
    }
    if (gpu.withheld) {
        return gpu.withheld;
    }
    if (system.visible_devices && is_left_out_by(*system.visible_devices, facts, gpu)) {
        return fmt::format("CUDA_VISIBLE_DEVICES is '{}'", *system.visible_devices);
    }
    // If NVIDIA_VISIBLE_DEVICES names no particular GPU, as with "all", it hides none.
    if (const std::string list = system.container_devices.value_or(""); !protocol::parse_device_list(list).empty() &&
                                                                        !facts.management.lists(gpu.identity.address) &&
                                                                        is_left_out_by(list, facts, gpu)) {
        return fmt::format("NVIDIA_VISIBLE_DEVICES is '{}'", list);
    }
    return std::nullopt;
}

std::vector<GuestDevice> gpus_expected_in_cuda(const GuestFacts& facts) {
    std::vector<GuestDevice> gpus = facts.system.pci;
    std::erase_if(gpus, [&](const GuestDevice& one) {
        return !one.identity.is_nvidia_gpu() || (!facts.is_domain && (one.is_on_vfio() || why_hidden(facts, one)));
    });
    return gpus;
}

} // namespace gpuvm
