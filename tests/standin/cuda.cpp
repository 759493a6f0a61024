// A stand-in for libcuda.so.1: the part of the driver API that the probe calls, on the CPU. See settings.hpp.

#include "gpu.hpp"
#include "kernels.hpp"
#include "settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <utility>

using standin::Gpu;
using standin::has_fault;

namespace {

enum Result : int {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    no_device = 100,
    invalid_device = 101,
    invalid_context = 201,
    invalid_ptx = 218,
    not_found = 500,
    illegal_address = 700,
    launch_failed = 719,
};

// Never destroyed, since their threads run until the process ends.
std::deque<Gpu>& gpus = *new std::deque<Gpu>;
pid_t started_in = 0;
Result sticky_error = success;
thread_local Gpu* current = nullptr;

Gpu* owner_of(const char* pointer) {
    const auto found = std::find_if(gpus.begin(), gpus.end(), [&](Gpu& gpu) { return gpu.room_at(pointer) != 0; });
    return found != gpus.end() ? &*found : nullptr;
}

template <typename Call>
Result on_device(int device, Call call) {
    // Like the real driver, this one does not survive a fork.
    if (started_in != getpid()) {
        return not_initialized;
    }
    if (device < 0 || static_cast<std::size_t>(device) >= gpus.size()) {
        return invalid_device;
    }
    call();
    return success;
}

template <typename Call>
Result in_context(Call call) {
    if (sticky_error != success) {
        return sticky_error;
    }
    return current != nullptr ? call(*current) : invalid_context;
}

/// Runs `call` once the stream is idle, if the range is the current GPU's own memory.
template <typename Call>
Result on_memory(const char* pointer, std::size_t bytes, Call call) {
    return in_context([&](Gpu& gpu) {
        gpu.drain();
        if (gpu.room_at(pointer) < bytes) {
            return invalid_value;
        }
        call(gpu);
        return success;
    });
}

/// Wraps the work of a vector_add launch in the faults that are switched on.
std::function<void()> spoil_addition(std::function<void()> work, const Gpu& gpu, float* sums) {
    static bool first_launch = true;
    const auto has = [&](const char* fault) { return has_fault(fault, gpu.ordinal()); };
    if (has("wrong-sum") || (std::exchange(first_launch, false) && has("flaky-sum"))) {
        float* middle = sums + gpu.room_at(reinterpret_cast<char*>(sums)) / sizeof(float) / 2;
        return [work = std::move(work), middle] {
            work();
            *middle += 1;
        };
    }
    if (has("launch-error")) {
        sticky_error = launch_failed;
    }
    if (has("idle-add")) {
        return [] {};
    }
    if (has("crash")) {
        return [] { (void)std::raise(SIGSEGV); };
    }
    if (has("hang")) {
        return [] { pause(); };
    }
    if (has("kill-parent")) {
        return [] { kill(getppid(), SIGKILL); };
    }
    return work;
}

Result launch_on(Gpu& gpu, const standin::Kernel& kernel, standin::Launch launch) {
    double seconds = 0;
    const double own_rate = standin::memory_rate * standin::achieved_share / (has_fault("slow", gpu.ordinal()) ? 4 : 1);
    launch.translate = [&](void* argument) -> void* {
        const char* pointer = static_cast<char*>(argument);
        const Gpu* owner = owner_of(pointer);
        if (!gpu.reaches(owner)) {
            sticky_error = illegal_address;
            return nullptr;
        }
        const std::size_t bytes = owner->room_at(pointer);
        seconds += static_cast<double>(bytes) / (owner == &gpu ? own_rate : standin::link_rate);
        const bool lost = owner != &gpu && (has_fault("lost-store", owner->ordinal()) || gpu.has_dead_end(pointer));
        return lost ? gpu.dead_end(pointer, bytes) : argument;
    };
    std::function<void()> work = kernel.prepare(launch);
    if (kernel.name == "vector_add") {
        work = spoil_addition(work, gpu, *static_cast<float**>(launch.arguments[2]));
    }
    if (sticky_error == success && !has_fault("idle-kernels", gpu.ordinal())) {
        gpu.enqueue(work, seconds);
    }
    return success; // A kernel's error shows in a later call.
}

struct Event {
    Gpu* gpu;
    double time;
};

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuInit(unsigned /*flags*/) {
    if (const int result = standin::number("STANDIN_INIT", 0); result != 0) {
        return result;
    }
    if (started_in == 0) {
        started_in = getpid();
        for (int ordinal = 0; ordinal < standin::gpu_count(); ++ordinal) {
            gpus.emplace_back(ordinal);
        }
    }
    return gpus.empty() ? no_device : on_device(0, [] {});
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
    return on_device(0, [&] { *count = static_cast<int>(gpus.size()); });
}

int cuDeviceGet(int* device, int ordinal) {
    return on_device(ordinal, [&] { *device = ordinal; });
}

int cuDeviceGetName(char* name, int size, int device) {
    return on_device(device,
                     [&] { (void)std::snprintf(name, static_cast<std::size_t>(size), "CPU stand-in (not a GPU)"); });
}

int cuDeviceGetPCIBusId(char* text, int size, int device) {
    return on_device(device,
                     [&] { (void)std::snprintf(text, static_cast<std::size_t>(size), "0000:%02X:00.0", device + 1); });
}

int cuDeviceGetUuid(unsigned char* uuid, int device) {
    return on_device(device, [&] { std::memset(uuid, 0xa0 + device, 16); });
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
    return on_device(device, [&] { *bytes = standin::memory_bytes; });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    constexpr int bus_bits = 64;
    const std::map<int, int> values{{16, 2},
                                    {36, static_cast<int>(standin::memory_rate / 2 / 1000) / (bus_bits / 8)},
                                    {37, bus_bits},
                                    {75, 6},
                                    {76, 1}};
    return values.contains(attribute) ? on_device(device, [&] { *value = values.at(attribute); }) : invalid_value;
}

int cuDeviceCanAccessPeer(int* possible, int device, int peer) {
    return on_device(peer, [&] { *possible = device != peer && !has_fault("no-peers", device) ? 1 : 0; });
}

int cuDevicePrimaryCtxRetain(Gpu** context, int device) {
    return on_device(device, [&] { *context = &gpus[static_cast<std::size_t>(device)]; });
}

int cuDevicePrimaryCtxRelease(int device) {
    return on_device(device, [] {});
}

int cuCtxSetCurrent(Gpu* context) {
    current = context;
    return success;
}

int cuCtxSynchronize() {
    return on_memory(nullptr, 0, [](Gpu& /*gpu*/) {});
}

int cuCtxEnablePeerAccess(Gpu* peer, unsigned /*flags*/) {
    return on_memory(nullptr, 0, [&](Gpu& gpu) { gpu.allow_peer(peer); });
}

int cuCtxDisablePeerAccess(Gpu* peer) {
    return on_memory(nullptr, 0, [&](Gpu& gpu) { gpu.forbid_peer(peer); });
}

int cuModuleLoadData(std::string** module, const char* ptx) {
    return in_context([&](Gpu& /*gpu*/) {
        *module = std::strstr(ptx, ".target sm_") != nullptr ? new std::string(ptx) : nullptr;
        return *module != nullptr ? success : invalid_ptx;
    });
}

int cuModuleUnload(std::string* module) {
    delete module;
    return success;
}

int cuModuleGetFunction(const standin::Kernel** function, const std::string* module, const char* name) {
    *function = standin::find_kernel(name);
    const bool in_module = module->find(".entry " + std::string(name) + "(") != std::string::npos;
    return in_module && *function != nullptr ? success : not_found;
}

int cuLaunchKernel(const standin::Kernel* kernel, unsigned blocks, unsigned /*y*/, unsigned /*z*/, unsigned threads,
                   unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, void* /*stream*/, void** arguments,
                   void** /*extra*/) {
    if (blocks == 0 || threads == 0 || threads > 1024) {
        return invalid_value;
    }
    return in_context([&](Gpu& gpu) { return launch_on(gpu, *kernel, {blocks, threads, arguments, {}}); });
}

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
    *total = standin::memory_bytes;
    return on_memory(nullptr, 0, [&](Gpu& gpu) { *free = gpu.free_bytes(); });
}

int cuMemAlloc_v2(char** pointer, std::size_t bytes) {
    return in_context([&](Gpu& gpu) {
        *pointer = gpu.allocate(bytes);
        return *pointer != nullptr ? success : out_of_memory;
    });
}

int cuMemFree_v2(char* pointer) {
    return on_memory(pointer, 1, [&](Gpu& gpu) { gpu.free(pointer); });
}

int cuMemsetD32_v2(char* pointer, unsigned word, std::size_t count) {
    return on_memory(pointer, count * sizeof word, [&](Gpu& gpu) {
        gpu.enqueue([=] { std::fill_n(reinterpret_cast<unsigned*>(pointer), count, word); }, 0);
    });
}

int cuMemcpyHtoD_v2(char* target, const void* source, std::size_t bytes) {
    return on_memory(target, bytes, [&](Gpu& /*gpu*/) { std::memcpy(target, source, bytes); });
}

int cuMemcpyDtoH_v2(char* target, const char* source, std::size_t bytes) {
    return on_memory(source, bytes, [&](Gpu& gpu) {
        std::memcpy(target, source, bytes);
        if (bytes > 1024 && has_fault("bad-download", gpu.ordinal())) {
            target[bytes / 2] ^= 1;
        }
    });
}

int cuMemcpyPeerAsync(char* target, Gpu* receiver, const char* source, Gpu* sender, std::size_t bytes,
                      void* /*stream*/) {
    return in_context([&](Gpu& gpu) {
        if (receiver->room_at(target) < bytes || sender->room_at(source) < bytes) {
            return invalid_value;
        }
        char* landing = has_fault("lost-copy", receiver->ordinal()) ? gpu.dead_end(target, bytes) : target;
        gpu.enqueue([=] { std::memcpy(landing, source, bytes); }, static_cast<double>(bytes) / standin::link_rate);
        return success;
    });
}

int cuEventCreate(Event** event, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) {
        *event = new Event{&gpu, 0};
        return success;
    });
}

int cuEventDestroy_v2(Event* event) {
    delete event;
    return success;
}

int cuEventRecord(Event* event, void* /*stream*/) {
    return in_context([&](Gpu& gpu) {
        event->time = gpu.clock();
        return event->gpu == &gpu ? success : invalid_context;
    });
}

int cuEventSynchronize(Event* event) {
    event->gpu->drain();
    return sticky_error;
}

int cuEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
    *milliseconds = static_cast<float>((end->time - start->time) * 1e3);
    return sticky_error;
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
