#include "gpuvm/plan/select/capabilities.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/nvidia/cards.hpp"

#include <algorithm>

namespace gpuvm {

CardCapabilities card_capabilities(const PciDevice& gpu, const Measurements& measurements) {
    const nvidia::Model* model = nvidia::model_of(gpu.id);
    const auto name = model != nullptr ? std::optional<std::string>(model->name) : std::nullopt;
    const std::int64_t bytes = model != nullptr ? model->gigabytes * std::int64_t{1'000'000'000} : 0;
    const auto generation = nvidia::generation_of(gpu.id);
    CardCapabilities capabilities{{.address = gpu.address,
                                   .name = name.value_or(gpu.model.value_or("")),
                                   .capability = generation.value_or(nvidia::Generation{}).capability,
                                   .concurrent_kernels = generation.has_value(),
                                   .managed_memory = generation.has_value()},
                                  {gpu.model.value_or(""), name.value_or("")}};
    const Measurement* last = find_card_record(measurements, gpu);
    if (last != nullptr && last->cuda) {
        capabilities.cuda = *last->cuda;
        capabilities.names.push_back(last->cuda->name);
        capabilities.is_measured = true;
    }
    // CUDA reports a little less memory than the nominal size for some cards, because ECC takes a share.
    capabilities.cuda.memory_bytes = std::max(capabilities.cuda.memory_bytes, bytes);

    const bool is_consumer_card =
        contains(capabilities.cuda.name, "GeForce") || contains(capabilities.cuda.name, "TITAN");
    capabilities.p2p =
        last != nullptr && last->p2p ? *last->p2p : capabilities.cuda.capability.major != 0 && !is_consumer_card;
    return capabilities;
}

} // namespace gpuvm
