// The driver API's allocations and copies.

#include "gpu.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace standin {

struct IpcHandle {
    pid_t process;
    int file;
    std::size_t offset;
    int gpu;
    /// The number of the MIG GPU instance, or -1 without MIG.
    int gpu_instance;
    std::array<char, 40> unused;
};
static_assert(sizeof(IpcHandle) == 64);

namespace {

int gpu_instance_of(const Gpu& gpu) {
    return gpu.instance ? GpuOrInstance{gpu.number, gpu.instance}.gpu_instance() : -1;
}

/// Runs `call` if the range is the current GPU's own memory, or is mapped.
template <typename Call>
Result on_memory(const char* pointer, std::size_t bytes, Call call) {
    return in_context([&](Gpu& gpu) {
        const auto holds_it = [&](const auto& entry) {
            return pointer >= entry.first && pointer + bytes <= entry.first + entry.second.size();
        };
        if (gpu.memory.room_at(pointer) < bytes &&
            std::none_of(driver().mappings.begin(), driver().mappings.end(), holds_it)) {
            return invalid_value;
        }
        call(gpu);
        return success;
    });
}

/// Queues a copy between the host and the GPU, in either direction. A large copy gets a wrong bit if `fault` is on.
void queue_copy(Gpu& gpu, Stream* stream, char* target, const char* source, std::size_t bytes, const char* fault) {
    constexpr std::size_t large = 16384; // Tallies and tables are smaller, and stay intact.
    const bool corrupts = bytes >= large && gpu.has(fault);
    const double rate =
        host_rate / (gpu.has("half-link") ? 2 : 1) / (gpu.has("slow-copies") || gpu.has("slow-link") ? 3.5 : 1);
    const auto copy = [=] {
        std::memcpy(target, source, bytes);
        if (corrupts) {
            // A high bit of the word is flipped, since a float's lowest bit may be rounded away, depending on the
            // random input.
            char& byte = target[bytes / 2 + 3];
            byte = static_cast<char>(byte ^ 0x40);
        }
    };
    gpu.enqueue(stream, copy, static_cast<double>(bytes) / rate);
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
    *total = memory_bytes;
    return on_memory(nullptr, 0, [&](Gpu& gpu) { *free = gpu.memory.free_bytes(); });
}

int cuMemAlloc_v2(char** pointer, std::size_t bytes) {
    return in_context([&](Gpu& gpu) {
        *pointer = gpu.memory.allocate(bytes);
        return *pointer != nullptr ? success : out_of_memory;
    });
}

int cuMemAllocManaged(char** pointer, std::size_t bytes, unsigned /*flags*/) {
    return on_memory(nullptr, 0, [&](Gpu& gpu) {
        *pointer = new char[2 * bytes]();
        driver().mappings[*pointer] = {*pointer + (gpu.has("stale-managed") ? bytes : 0), bytes};
    });
}

int cuMemFree_v2(char* pointer) {
    return in_context([&](Gpu& gpu) {
        gpu.drain();
        if (driver().mappings.erase(pointer) == 1) {
            delete[] pointer;
            return success;
        }
        return gpu.memory.free(pointer) ? success : invalid_value;
    });
}

int cuMemHostAlloc(char** pointer, std::size_t bytes, unsigned /*flags*/) {
    return on_memory(nullptr, 0, [&](Gpu& /*gpu*/) { *pointer = new char[bytes]; });
}

int cuMemFreeHost(const char* pointer) {
    return on_memory(nullptr, 0, [&](Gpu& gpu) {
        gpu.drain();
        delete[] pointer;
    });
}

int cuMemsetD32Async(char* pointer, unsigned word, std::size_t count, Stream* stream) {
    return on_memory(pointer, count * sizeof word, [&](Gpu& gpu) {
        gpu.enqueue(
            stream, [=] { std::fill_n(reinterpret_cast<unsigned*>(pointer), count, word); }, 0);
    });
}

int cuMemcpyHtoDAsync_v2(char* target, const char* source, std::size_t bytes, Stream* stream) {
    return on_memory(target, bytes, [&](Gpu& gpu) { queue_copy(gpu, stream, target, source, bytes, "bad-upload"); });
}

int cuMemcpyDtoHAsync_v2(char* target, const char* source, std::size_t bytes, Stream* stream) {
    return on_memory(source, bytes, [&](Gpu& gpu) { queue_copy(gpu, stream, target, source, bytes, "bad-download"); });
}

// The synchronous copies wait only for the default stream.
int cuMemcpyHtoD_v2(char* target, const char* source, std::size_t bytes) {
    return on_memory(target, bytes, [&](Gpu& gpu) {
        queue_copy(gpu, nullptr, target, source, bytes, "bad-upload");
        gpu.default_stream.drain();
    });
}

int cuMemcpyDtoH_v2(char* target, const char* source, std::size_t bytes) {
    return on_memory(source, bytes, [&](Gpu& gpu) {
        queue_copy(gpu, nullptr, target, source, bytes, "bad-download");
        gpu.default_stream.drain();
    });
}

/// Without peer access, a copy goes through the host at half the rate, so a broken link between the GPUs cannot lose
/// it.
int cuMemcpyPeerAsync(char* target, Gpu* receiver, const char* source, Gpu* sender, std::size_t bytes, Stream* stream) {
    return in_context([&](Gpu& gpu) {
        if (receiver->memory.room_at(target) < bytes || sender->memory.room_at(source) < bytes) {
            return invalid_value;
        }
        const bool is_direct = sender->peers.contains(receiver);
        char* destination =
            is_direct && receiver->has("lost-copy") ? receiver->memory.lost_write_target(target) : target;
        const double rate = sender == receiver ? memory_rate / 2 : peer_rate / (is_direct ? 1 : 2);
        gpu.enqueue(
            stream, [=] { std::memcpy(destination, source, bytes); }, static_cast<double>(bytes) / rate);
        return success;
    });
}

int cuIpcGetMemHandle(IpcHandle* handle, const char* pointer) {
    const Result result = on_memory(pointer, 1, [&](Gpu& gpu) {
        *handle = {getpid(), gpu.memory.file(), gpu.memory.offset_of(pointer), gpu.number, gpu_instance_of(gpu), {}};
    });
    return result == success && driver().current->has("no-ipc") ? not_supported : result;
}

int cuIpcOpenMemHandle(char** pointer, IpcHandle handle, unsigned /*flags*/) {
    // NVIDIA supports no IPC between GPU instances.
    if (const Gpu* own = driver().current; own == nullptr || gpu_instance_of(*own) != handle.gpu_instance ||
                                           (own->instance && own->number != handle.gpu)) {
        return invalid_value;
    }
    const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    const int file = handle.process != getpid() ? open(path.c_str(), O_RDWR | O_CLOEXEC) : -1;
    void* base = mmap(nullptr, memory_bytes, PROT_READ | PROT_WRITE,
                      has_fault("lost-ipc", handle.gpu) ? MAP_PRIVATE : MAP_SHARED, file, 0);
    close(file);
    if (base == MAP_FAILED) { // NOLINT(performance-no-int-to-ptr)
        return invalid_context;
    }
    *pointer = static_cast<char*>(base) + handle.offset;
    driver().mappings[*pointer] = {*pointer, memory_bytes - handle.offset};
    return success;
}

int cuIpcCloseMemHandle(char* pointer) {
    return driver().mappings.erase(pointer) == 1 ? success : invalid_value;
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
