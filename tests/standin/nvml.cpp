// A stand-in for libnvidia-ml.so.1. See settings.hpp.

#include "settings.hpp"

#include <cstdio>
#include <cstring>

namespace {

enum Result : int { success = 0, not_found = 6, insufficient_size = 7, driver_not_loaded = 9 };

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): NVML's names
extern "C" {

int nvmlInit_v2() {
    return standin::has_fault("no-nvml", 0) ? driver_not_loaded : success;
}

int nvmlShutdown() {
    return success;
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
    return std::snprintf(text, size, "0.0-stand-in") < static_cast<int>(size) ? success : insufficient_size;
}

/// A device's handle is its bus number.
int nvmlDeviceGetHandleByPciBusId_v2(const char* address, long* device) {
    *device = std::strtol(std::strchr(address, ':') + 1, nullptr, 16);
    return *device >= 1 && *device <= standin::gpu_count() ? success : not_found;
}

int nvmlDeviceGetComputeRunningProcesses(long device, unsigned* count, void* /*processes*/) {
    *count = standin::has_fault("in-use", static_cast<int>(device) - 1) ? 1 : 0;
    return *count == 0 ? success : insufficient_size;
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
