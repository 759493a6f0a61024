#include "gpuvm/verify/guest_facts.hpp"

#include "gpuvm/base/text.hpp"

#include <algorithm>

namespace gpuvm {

const protocol::GuestDevice* GuestFacts::find_on_bus(PciAddress gpu) const {
    const auto found = std::ranges::find_if(
        system.pci, [&](const protocol::GuestDevice& one) { return protocol::same_gpu(one.identity.address, gpu); });
    return found != system.pci.end() ? &*found : nullptr;
}

PciId GuestFacts::id_of(PciAddress gpu) const {
    const protocol::GuestDevice* device = find_on_bus(gpu);
    return device != nullptr ? device->identity.id : PciId{};
}

bool GuestFacts::is_vgpu(PciAddress gpu) const {
    return management.of(gpu).virtualization == protocol::Virtualization::vgpu;
}

std::optional<nvidia::Explanation> GuestFacts::explain_by_log(PciAddress gpu, const std::string& name) const {
    const auto explanation = system.kernel_log ? nvidia::explain_log(*system.kernel_log, gpu, name) : std::nullopt;
    // If CUDA has found a GPU, then an "API mismatch" in the log came from another program's library, and is ignored.
    const bool is_stale = explanation && !cuda.devices.empty() && contains(explanation->finding.cause, "API mismatch");
    return is_stale ? std::nullopt : explanation;
}

} // namespace gpuvm
