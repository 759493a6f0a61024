#include "gpuvm/probe/nvml.hpp"

#include <array>

namespace gpuvm::probe {
namespace {

constexpr int success = 0;
constexpr int insufficient_size = 7;
constexpr int function_not_found = 13;

} // namespace

template <typename... Args>
int Nvml::call(const char* name, Args... args) const {
    auto* function = library_.find<int(Args...)>(name);
    return function != nullptr ? function(args...) : function_not_found;
}

Nvml::Nvml() : started_(call("nvmlInit_v2") == success) {}

Nvml::~Nvml() {
    if (started_) {
        call("nvmlShutdown");
    }
}

std::optional<std::string> Nvml::driver_version() const {
    std::array<char, 81> text{};
    if (!started_ || call("nvmlSystemGetDriverVersion", text.data(), unsigned{text.size() - 1}) != success) {
        return std::nullopt;
    }
    return text.data();
}

std::optional<unsigned> Nvml::compute_processes(PciAddress gpu) const {
    void* device = nullptr;
    if (!started_ || call("nvmlDeviceGetHandleByPciBusId_v2", gpu.str().c_str(), &device) != success) {
        return std::nullopt;
    }
    // With room for none, the call only counts, and so the layout of its records does not matter.
    unsigned count = 0;
    const int result = call("nvmlDeviceGetComputeRunningProcesses", device, &count, static_cast<void*>(nullptr));
    return result == success || result == insufficient_size ? std::optional(count) : std::nullopt;
}

} // namespace gpuvm::probe
