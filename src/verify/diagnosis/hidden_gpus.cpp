#include "verify/diagnosis/hidden_gpus.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

using protocol::GuestDevice;

bool has_failed_to_start(const GuestFacts& survey, const GuestDevice& gpu) {
    using namespace protocol::nvml_results;
    const bool is_refused = has(std::array{insufficient_power, irq_issue, gpu_is_lost, reset_required},
                                survey.management.result_for(gpu.identity.address));
    return !survey.management.lists(gpu.identity.address) &&
           (is_refused || !gpu.answers || (gpu.driver == "nvidia" && survey.explain_by_log(gpu.identity.address, "")));
}

/// Whether CUDA has all that the variable names, so that this GPU is none of those.
bool is_left_out_by(std::string_view list, const GuestFacts& survey, const GuestDevice& gpu) {
    const std::vector<std::string_view> entries = protocol::named_devices(list);
    // Several MIG instances may be of one card, and only one of them is tested.
    const auto instances = std::ranges::count_if(entries, [](auto entry) { return entry.starts_with("MIG-"); });
    const bool is_met = std::ssize(survey.cuda.devices) >= std::ssize(entries) - instances + (instances > 0 ? 1 : 0);
    // A card that does not start passes its number on to the next, so a number may have meant that card.
    const bool has_numbers =
        std::ranges::any_of(entries, [](auto entry) { return parse_number<unsigned>(entry).has_value(); });
    return is_met && !(has_numbers && has_failed_to_start(survey, gpu)) &&
           !protocol::names_uuid(list, survey.management.of(gpu.identity.address).uuid);
}

} // namespace

std::optional<std::string> how_hidden(const GuestFacts& survey, const GuestDevice& gpu) {
    const protocol::System& system = survey.system;
    if (survey.cuda.sees(gpu.identity.address)) {
        return std::nullopt;
    }
    if (gpu.withheld) {
        return gpu.withheld;
    }
    if (system.visible_devices && is_left_out_by(*system.visible_devices, survey, gpu)) {
        return fmt::format("CUDA_VISIBLE_DEVICES is '{}'", *system.visible_devices);
    }
    // Where this variable names no GPU, such as with "all", it hides none.
    if (const std::string list = system.container_devices.value_or("");
        !protocol::named_devices(list).empty() && !survey.management.lists(gpu.identity.address) &&
        is_left_out_by(list, survey, gpu)) {
        return fmt::format("NVIDIA_VISIBLE_DEVICES is '{}'", list);
    }
    return std::nullopt;
}

std::vector<GuestDevice> gpus_for_cuda(const GuestFacts& survey) {
    std::vector<GuestDevice> gpus = survey.system.pci;
    std::erase_if(gpus, [&](const GuestDevice& one) {
        return !one.identity.is_nvidia_gpu() || (!survey.is_domain && (one.is_on_vfio() || how_hidden(survey, one)));
    });
    return gpus;
}

} // namespace gpuvm
