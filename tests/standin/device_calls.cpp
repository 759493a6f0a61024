// The driver API's devices and contexts.

#include "gpu.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>

namespace standin {
namespace {

/// Returns every GPU and MIG instance, in the order of their numbers in CUDA_VISIBLE_DEVICES.
std::vector<GpuOrInstance> all_units() {
    std::vector<GpuOrInstance> units;
    for (int gpu = 0; gpu < gpu_count(); ++gpu) {
        std::error_code ignored;
        if (has_fault("mig-empty", gpu) || has_fault("no-power", gpu) ||
            (has_fault("falls-off", gpu) && std::filesystem::is_symlink(fell_off_marker_path(), ignored))) {
            continue;
        }
        if (!has_fault("mig", gpu)) {
            units.push_back({gpu});
        }
        for (int instance = 0; has_fault("mig", gpu) && instance < mig_instances; ++instance) {
            units.push_back({gpu, instance});
        }
    }
    return units;
}

/// Returns the devices in a CUDA_VISIBLE_DEVICES list. Each entry is a number or the start of a UUID, and the first
/// entry that names nothing ends the list.
std::vector<GpuOrInstance> named_units(const std::string& list) {
    const std::vector<GpuOrInstance> all = all_units();
    std::vector<GpuOrInstance> named;
    for (const std::string& entry : split(list, ',')) {
        const auto found = std::find_if(all.begin(), all.end(), [&](const GpuOrInstance& unit) {
            return entry == std::to_string(&unit - all.data()) || (entry.size() > 4 && unit.uuid().starts_with(entry));
        });
        if (found == all.end()) {
            break;
        }
        named.push_back(*found);
    }
    return named;
}

/// Returns the devices that this process sees: one compute instance of each GPU instance. Before driver 570, the first
/// MIG instance hides every other device.
std::vector<GpuOrInstance> visible_units() {
    const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
    std::vector<GpuOrInstance> visible;
    for (const GpuOrInstance& unit : list != nullptr ? named_units(list) : all_units()) {
        if (unit.instance && has_fault("old-mig", unit.gpu)) {
            return {unit};
        }
        if (std::none_of(visible.begin(), visible.end(), [&](const GpuOrInstance& earlier) {
                return earlier.gpu == unit.gpu && earlier.gpu_instance() == unit.gpu_instance();
            })) {
            visible.push_back(unit);
        }
    }
    return visible;
}

bool is_fabric_late() {
    const std::string mark = std::string(std::getenv("HOME")) + "/stand-in-fabric";
    return has_fault("late-fabric", 0) && symlink("up", mark.c_str()) == 0;
}

/// Takes a GPU in exclusive mode. Until this process ends, no other process of its session can take that GPU.
bool claim(const Gpu& gpu) {
    sockaddr_un name{AF_UNIX, {}};
    (void)std::snprintf(&name.sun_path[1], sizeof name.sun_path - 1, "gpuvm-stand-in-%d-%d", getsid(0), gpu.number);
    return bind(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), reinterpret_cast<sockaddr*>(&name), sizeof name) == 0;
}

std::map<int, int> attributes_of(const Gpu& gpu) {
    constexpr int bus_bits = 64;
    const int capability = fault_number("capability", gpu.number).value_or(number("STANDIN_CAPABILITY", 61));
    return {{1, 1024},
            {10, 32},
            {16, sm_count},
            {18, gpu.has("integrated") ? 1 : 0},
            {19, 1},
            {20, compute_mode(gpu.number)},
            {31, 1},
            {32, 1},
            {36, static_cast<int>(memory_rate / (gpu.has("integrated") ? 1 : 2) / 1000) / (bus_bits / 8)},
            {37, bus_bits},
            {39, 256},
            {41, 1},
            {75, capability / 10},
            {76, capability % 10},
            {83, gpu.has("no-managed") ? 0 : 1},
            {115, 1},
            {133, 0}};
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuInit(unsigned /*flags*/) {
    if (const int result = number("STANDIN_INIT", 0); result != 0) {
        return result;
    }
    if (std::getenv("HOME") != nullptr && is_fabric_late()) {
        return system_not_ready;
    }
    if (driver().started_in == 0) {
        const std::lock_guard lock(driver().mutex);
        if (driver().started_in.exchange(getpid()) == 0) {
            for (const GpuOrInstance& unit : visible_units()) {
                driver().gpus.emplace_back(unit);
            }
        }
    }
    return locked([] { return driver().gpus.empty() ? no_device : success; });
}

int cuGetErrorName(int result, const char** name) {
    *name = result == launch_failed ? "CUDA_ERROR_LAUNCH_FAILED" : nullptr;
    return *name != nullptr ? success : invalid_value;
}

int cuDriverGetVersion(int* version) {
    *version = cuda_version();
    return success;
}

int cuDeviceGetCount(int* count) {
    return on_device(0, [&](Gpu& /*gpu*/) { *count = static_cast<int>(driver().gpus.size()); });
}

int cuDeviceGet(int* device, int ordinal) {
    return on_device(ordinal, [&](Gpu& /*gpu*/) { *device = ordinal; });
}

int cuDeviceGetName(char* name, int size, int device) {
    return on_device(device, [&](Gpu& gpu) {
        (void)std::snprintf(name, static_cast<std::size_t>(size), "%s%s", device_name,
                            gpu.instance ? " MIG 1g.6mb" : "");
    });
}

int cuDeviceGetPCIBusId(char* text, int size, int device) {
    return on_device(device, [&](Gpu& gpu) {
        (void)std::snprintf(text, static_cast<std::size_t>(size), "0000:%02X:00.0", bus_of(gpu.number));
    });
}

int cuDeviceGetUuid(unsigned char* uuid, int device) {
    return on_device(device, [&](Gpu& gpu) { std::memcpy(uuid, GpuOrInstance{gpu.number}.uuid_bytes().data(), 16); });
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
    return on_device(device, [&](Gpu& gpu) {
        std::memcpy(uuid, GpuOrInstance{gpu.number, gpu.instance}.uuid_bytes().data(), 16);
    });
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
    return on_device(device, [&](Gpu& gpu) { *bytes = gpu.memory.size(); });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    std::map<int, int> attributes;
    const Result result = on_device(device, [&](Gpu& gpu) { attributes = attributes_of(gpu); });
    if (!attributes.contains(attribute)) {
        return result != success ? result : invalid_value;
    }
    *value = attributes[attribute];
    return success;
}

int cuDeviceCanAccessPeer(int* possible, int device, int peer) {
    return on_device(device,
                     [&](Gpu& gpu) { *possible = device != peer && !gpu.instance && !gpu.has("no-peers") ? 1 : 0; });
}

int cuDevicePrimaryCtxRetain(Gpu** context, int device) {
    bool refused = false;
    const Result result = on_device(device, [&](Gpu& gpu) {
        *context = &gpu;
        const bool admits_one = gpu.has("exclusive") || gpu.has("one-process");
        gpu.is_claimed = gpu.is_claimed || (admits_one && claim(gpu));
        refused = gpu.has("prohibited") || (admits_one && !gpu.is_claimed);
        if (!refused) {
            ++gpu.retained;
            gpu.is_active = true;
            gpu.publish_use();
        }
    });
    return refused ? device_unavailable : result;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    bool was_retained = true;
    const Result result = on_device(device, [&](Gpu& gpu) {
        was_retained = gpu.retained > 0;
        if (was_retained && --gpu.retained == 0) {
            gpu.reset();
        }
    });
    return was_retained ? result : invalid_context;
}

int cuDevicePrimaryCtxRelease(int device) {
    return cuDevicePrimaryCtxRelease_v2(device);
}

int cuDevicePrimaryCtxReset_v2(int device) {
    return on_device(device, [](Gpu& gpu) { gpu.reset(); });
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
    return on_device(device, [&](Gpu& gpu) {
        *flags = 0;
        *is_active = gpu.is_active ? 1 : 0;
    });
}

int cuCtxSetCurrent(Gpu* context) {
    return on_device(0, [&](Gpu& /*gpu*/) { Driver::current = context; });
}

int cuCtxGetCurrent(Gpu** context) {
    return on_device(0, [&](Gpu& /*gpu*/) { *context = Driver::current; });
}

int cuCtxGetDevice(int* device) {
    return in_context([&](Gpu& gpu) {
        auto& gpus = driver().gpus;
        const auto found = std::find_if(gpus.begin(), gpus.end(), [&](const Gpu& one) { return &one == &gpu; });
        *device = static_cast<int>(found - gpus.begin());
        return success;
    });
}

int cuCtxSynchronize() {
    return in_context([](Gpu& gpu) { return gpu.drain(); });
}

int cuCtxEnablePeerAccess(Gpu* peer, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) {
        if (peer == &gpu || gpu.has("no-peers")) {
            return peer == &gpu ? invalid_value : peers_unsupported;
        }
        return gpu.peers.insert(peer).second ? success : peer_already_enabled;
    });
}

int cuCtxDisablePeerAccess(Gpu* peer) {
    return in_context([&](Gpu& gpu) { return gpu.peers.erase(peer) == 1 ? success : peer_not_enabled; });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
