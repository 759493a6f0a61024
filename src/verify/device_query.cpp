#include "verify/device_query.hpp"

#include "gpuvm/nvidia/cards.hpp"

#include <array>

namespace gpuvm {

protocol::Metrics device_query_metrics(const GuestFacts& facts, const protocol::CudaDevice& device) {
    constexpr std::array<const char*, 3> modes{"default", "exclusive", "prohibited"};
    protocol::Names features;
    for (const protocol::Feature feature : protocol::all_features()) {
        if (has_feature(device, feature)) {
            features.emplace_back(name_of(feature));
        }
    }
    protocol::Metrics metrics{{"name", device.name},
                              {"uuid", device.uuid},
                              {"compute_capability", device.capability.str()},
                              {"sms", std::int64_t{device.multiprocessors}},
                              {"memory_bytes", device.memory_bytes},
                              {"features", features},
                              {"integrated", device.integrated},
                              {"compute_mode", modes.at(static_cast<std::size_t>(device.mode))}};
    const auto put = [&](const char* name, const auto& answer) {
        if (answer) {
            metrics[name] = *answer;
        }
    };
    const auto& module = facts.system.modules.version;
    put("driver_version", module ? module : facts.management.driver_version);
    put("mps", device.mps);
    if (const auto cores = cores_per_multiprocessor(device.capability)) {
        metrics["cuda_cores"] = std::int64_t{*cores} * device.multiprocessors;
    }
    if (facts.cuda.version) {
        metrics["cuda_version"] = facts.cuda.version->str();
    }
    const protocol::ManagedGpu managed = facts.management.of(device.address);
    metrics.insert(managed.settings.begin(), managed.settings.end());
    if (managed.virtualization) {
        metrics["virtualization"] = std::string(name_of(*managed.virtualization));
    }
    if (!facts.management.gpus.empty() || device.is_instance()) {
        metrics["mig"] = facts.management.is_under_mig(device);
    }
    if (!managed.instances.empty()) {
        metrics["mig_instances"] = std::ssize(managed.instances);
    }
    if (const auto whole = whole_card_memory(facts, device); whole && facts.management.is_under_mig(device)) {
        metrics["percent_of_card"] = protocol::percent(static_cast<double>(device.memory_bytes), *whole);
    }
    return metrics;
}

std::optional<double> whole_card_memory(const GuestFacts& facts, const protocol::CudaDevice& device) {
    constexpr double gibibyte = 1U << 30U;
    if (const auto bytes = facts.management.of(device.address).memory_bytes; bytes > 0) {
        return static_cast<double>(*bytes);
    }
    const nvidia::Model* model = nvidia::model_of(facts.id_of(device.address));
    return model != nullptr ? std::optional(model->gigabytes * gibibyte) : std::nullopt;
}

} // namespace gpuvm
