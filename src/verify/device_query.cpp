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
    protocol::Metrics metrics{metric::name.with(device.name),
                              metric::uuid.with(device.uuid),
                              metric::compute_capability.with(device.capability.str()),
                              metric::sms.with(std::int64_t{device.multiprocessors}),
                              metric::memory_bytes.with(device.memory_bytes),
                              metric::features.with(features),
                              metric::integrated.with(device.integrated),
                              metric::compute_mode.with(modes.at(static_cast<std::size_t>(device.mode)))};

    const auto& module = facts.system.modules.version;
    put_if_known(metrics, metric::driver_version, module ? module : facts.management.driver_version);
    put_if_known(metrics, metric::mps, device.mps);
    if (const auto cores = cores_per_multiprocessor(device.capability)) {
        put(metrics, metric::cuda_cores, std::int64_t{*cores} * device.multiprocessors);
    }
    if (facts.cuda.version) {
        put(metrics, metric::cuda_version, facts.cuda.version->str());
    }
    const protocol::ManagedGpu managed = facts.management.of(device.address);
    metrics.insert(managed.settings.begin(), managed.settings.end());
    if (managed.virtualization) {
        put(metrics, metric::virtualization, std::string(name_of(*managed.virtualization)));
    }
    if (!facts.management.gpus.empty() || device.is_instance()) {
        put(metrics, metric::mig, facts.management.is_under_mig(device));
    }
    if (!managed.instances.empty()) {
        put(metrics, metric::mig_instances, std::ssize(managed.instances));
    }
    if (const auto whole = whole_card_memory(facts, device); whole && facts.management.is_under_mig(device)) {
        put(metrics, metric::percent_of_card, protocol::percent(static_cast<double>(device.memory_bytes), *whole));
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
