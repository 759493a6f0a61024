#include "probe/mig.hpp"

#include <algorithm>

namespace gpuvm::probe {
namespace {

/// Returns every whole card and MIG instance that NVML lists. Before driver 570, CUDA shows a process only one
/// instance, and no other GPU.
std::vector<protocol::CudaDevice> listed_by_nvml(const protocol::Management& management) {
    std::vector<protocol::CudaDevice> devices;
    for (const protocol::ManagedGpu& gpu : management.gpus) {
        if (!gpu.mig) {
            devices.push_back({gpu.address, "", gpu.uuid});
        }
        for (const protocol::MigInstance& instance : gpu.instances) {
            devices.push_back({gpu.address, "", instance.uuid});
        }
    }
    return devices;
}

} // namespace

std::vector<std::string> one_uuid_for_each_card(const protocol::Management& management, const protocol::Cuda& cuda,
                                                const std::optional<std::string>& chosen) {
    std::vector<protocol::CudaDevice> candidates = listed_by_nvml(management);
    std::erase_if(candidates, [&](const auto& one) { return chosen && !protocol::list_has_uuid(*chosen, one.uuid); });
    candidates.insert(candidates.end(), cuda.devices.begin(), cuda.devices.end());

    std::vector<protocol::CudaDevice> taken;
    for (const protocol::CudaDevice& candidate : candidates) {
        const auto same_card = std::ranges::find_if(
            taken, [&](const protocol::CudaDevice& one) { return protocol::same_gpu(one.address, candidate.address); });
        if (same_card == taken.end()) {
            taken.push_back(candidate);
        } else if (management.why_in_use(*same_card) && !management.why_in_use(candidate)) {
            *same_card = candidate;
        }
    }
    std::ranges::stable_sort(taken, {}, &protocol::CudaDevice::is_instance);
    std::vector<std::string> uuids(taken.size());
    std::ranges::transform(taken, uuids.begin(), &protocol::CudaDevice::uuid);
    return uuids;
}

bool needs_restricted_workers(const protocol::Management& management, const protocol::Cuda& cuda, std::size_t cards) {
    return std::ranges::any_of(cuda.devices, [&](const auto& device) { return management.is_under_mig(device); }) ||
           (std::ranges::any_of(management.gpus, &protocol::ManagedGpu::mig) && cards > cuda.devices.size());
}

} // namespace gpuvm::probe
