// The driver API's devices and contexts.

#include "gpu.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <numeric>

namespace standin {
namespace {

pid_t started_in = 0;

/// The numbers of the GPUs that this process sees. As with the real driver, a MIG instance hides all else.
std::vector<int> visible_gpus() {
    std::vector<int> all(static_cast<std::size_t>(gpu_count()));
    std::iota(all.begin(), all.end(), 0);
    std::erase_if(all, [](int gpu) {
        std::error_code ignored;
        return has_fault("mig-empty", gpu) ||
               (has_fault("falls-off", gpu) && std::filesystem::is_symlink(fall_mark(), ignored));
    });
    if (const char* uuid = std::getenv("CUDA_VISIBLE_DEVICES")) {
        const int wanted = std::strlen(uuid) > 6 ? std::stoi(std::string(uuid + 4, 2), nullptr, 16) : 0;
        std::erase_if(all, [&](int gpu) { return gpu != wanted - first_uuid_byte; });
    }
    const auto instance = std::find_if(all.begin(), all.end(), [](int gpu) { return has_fault("mig", gpu); });
    return instance != all.end() ? std::vector{*instance} : all;
}

template <typename Call>
Result on_device(int device, Call call) {
    // Like the real driver, this one does not survive a fork.
    if (started_in != getpid()) {
        return not_initialized;
    }
    if (device < 0 || device >= std::ssize(driver().gpus)) {
        return invalid_device;
    }
    call(driver().gpus[static_cast<std::size_t>(device)]);
    return success;
}

/// Until this process ends, no other of its session can claim that GPU.
bool claim(const Gpu& gpu) {
    sockaddr_un name{AF_UNIX, {}};
    (void)std::snprintf(&name.sun_path[1], sizeof name.sun_path - 1, "gpuvm-stand-in-%d-%d", getsid(0), gpu.number);
    return bind(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), reinterpret_cast<sockaddr*>(&name), sizeof name) == 0;
}

std::map<int, int> attributes_of(const Gpu& gpu) {
    constexpr int bus_bits = 64;
    const int capability = number("STANDIN_CAPABILITY", 61);
    const int mode = gpu.has("exclusive") || gpu.has("leaky-exclusive") ? 3 : 0;
    return {{16, sm_count},
            {18, 0},
            {20, gpu.has("prohibited") ? 2 : mode},
            {31, 1},
            {32, 1},
            {36, static_cast<int>(memory_rate / 2 / 1000) / (bus_bits / 8)},
            {37, bus_bits},
            {39, 256},
            {75, capability / 10},
            {76, capability % 10},
            {83, gpu.has("no-managed") ? 0 : 1},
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
    if (started_in == 0) {
        started_in = getpid();
        for (const int gpu : visible_gpus()) {
            driver().gpus.emplace_back(gpu);
        }
    }
    return driver().gpus.empty() ? no_device : on_device(0, [](Gpu& /*gpu*/) {});
}

int cuGetErrorName(int result, const char** name) {
    *name = result == launch_failed ? "CUDA_ERROR_LAUNCH_FAILED" : nullptr;
    return *name != nullptr ? success : invalid_value;
}

int cuDriverGetVersion(int* version) {
    *version = 12040;
    return success;
}

int cuDeviceGetCount(int* count) {
    return on_device(0, [&](Gpu& /*gpu*/) { *count = static_cast<int>(driver().gpus.size()); });
}

int cuDeviceGet(int* device, int ordinal) {
    return on_device(ordinal, [&](Gpu& /*gpu*/) { *device = ordinal; });
}

int cuDeviceGetName(char* name, int size, int device) {
    return on_device(device, [&](Gpu& /*gpu*/) {
        (void)std::snprintf(name, static_cast<std::size_t>(size), "CPU stand-in (not a GPU)");
    });
}

int cuDeviceGetPCIBusId(char* text, int size, int device) {
    return on_device(device, [&](Gpu& gpu) {
        (void)std::snprintf(text, static_cast<std::size_t>(size), "0000:%02X:00.0", gpu.number + 1);
    });
}

int cuDeviceGetUuid(unsigned char* uuid, int device) {
    return on_device(device, [&](Gpu& gpu) { std::memset(uuid, first_uuid_byte + gpu.number, 16); });
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
    return on_device(device, [&](Gpu& /*gpu*/) { *bytes = memory_bytes; });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    return on_device(device, [&](Gpu& gpu) { *value = attributes_of(gpu).at(attribute); });
}

int cuDeviceCanAccessPeer(int* possible, int device, int peer) {
    return on_device(device, [&](Gpu& gpu) { *possible = device != peer && !gpu.has("no-peers") ? 1 : 0; });
}

int cuDevicePrimaryCtxRetain(Gpu** context, int device) {
    bool refused = false;
    const Result result = on_device(device, [&](Gpu& gpu) {
        *context = &gpu;
        refused = gpu.has("prohibited") || ((gpu.has("exclusive") || gpu.has("one-process")) && !claim(gpu));
    });
    return refused ? device_unavailable : result;
}

int cuDevicePrimaryCtxRelease(int device) {
    return on_device(device, [](Gpu& /*gpu*/) {});
}

int cuCtxSetCurrent(Gpu* context) {
    driver().current = context;
    return success;
}

int cuCtxSynchronize() {
    return in_context([](Gpu& gpu) {
        gpu.drain();
        return success;
    });
}

int cuCtxEnablePeerAccess(Gpu* peer, unsigned /*flags*/) {
    return in_context(
        [&](Gpu& gpu) { return peer != &gpu && gpu.peers.insert(peer).second ? success : invalid_value; });
}

int cuCtxDisablePeerAccess(Gpu* peer) {
    return in_context([&](Gpu& gpu) { return gpu.peers.erase(peer) == 1 ? success : invalid_value; });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
