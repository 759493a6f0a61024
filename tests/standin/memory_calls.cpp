// The driver API's allocations and copies.

#include "gpu.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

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

/// One side of a CUDA_MEMCPY3D.
struct CopySide {
    std::size_t x, y, z, level;
    int type;
    char* host;
    char* device;
    void* array;
    void* reserved;
    std::size_t pitch, height;
};

struct Copy3D {
    CopySide source, target;
    std::size_t width, height, depth;
};
static_assert(sizeof(Copy3D) == 200);

/// One side of a CUDA_MEMCPY2D.
struct FlatSide {
    std::size_t x, y;
    int type;
    char* host;
    char* device;
    void* array;
    std::size_t pitch;
};

struct Copy2D {
    FlatSide source, target;
    std::size_t width, height;
};
static_assert(sizeof(Copy2D) == 128);

namespace {

int gpu_instance_of(const Gpu& gpu) {
    return gpu.instance ? GpuOrInstance{gpu.number, gpu.instance}.gpu_instance() : -1;
}

enum MemoryType : int { host_memory = 1, device_memory = 2, unified_memory = 4 };

/// Whether the range is the GPU's own memory, or is mapped or pinned.
bool reaches(const Gpu& gpu, const char* pointer, std::size_t bytes) {
    const auto holds_it = [&](const auto& entry) {
        return pointer >= entry.first && bytes <= entry.second.size() &&
               pointer + bytes <= entry.first + entry.second.size();
    };
    return gpu.memory.room_at(pointer) >= bytes || driver().pinned_room_at(pointer) >= bytes ||
           std::any_of(driver().mappings.begin(), driver().mappings.end(), holds_it);
}

/// Whether a copy can use the range. With unified addresses, that includes the memory of the other GPUs.
bool can_copy(const Gpu& gpu, const char* pointer, std::size_t bytes) {
    const Gpu* owner = driver().owner_of(pointer);
    return reaches(owner != nullptr ? *owner : gpu, pointer, bytes);
}

/// Runs `call` if the current GPU reaches the range.
template <typename Call>
Result on_memory(const char* pointer, std::size_t bytes, Call call) {
    return in_context([&](Gpu& gpu) {
        if (!reaches(gpu, pointer, bytes)) {
            return invalid_value;
        }
        call(gpu);
        return success;
    });
}

template <typename T>
Result fill(char* pointer, T value, std::size_t count, Stream* stream) {
    if (reinterpret_cast<std::uintptr_t>(pointer) % sizeof value != 0 || count > SIZE_MAX / sizeof value) {
        return invalid_value;
    }
    return on_memory(pointer, count * sizeof value, [&](Gpu& gpu) {
        gpu.enqueue(
            stream, [=] { std::fill_n(reinterpret_cast<T*>(pointer), count, value); }, 0);
    });
}

/// The rows of one side of a copy.
struct Rows {
    char* first;
    std::size_t pitch;
    std::size_t slice;

    [[nodiscard]] char* at(const Copy3D& copy, std::size_t row) const {
        return first + row / copy.height * slice + row % copy.height * pitch;
    }
};

/// Returns nothing if the side is not valid. It sets `is_pageable` otherwise.
std::optional<Rows> rows_of(const Gpu& gpu, const Copy3D& copy, const CopySide& side, bool& is_pageable) {
    const std::size_t slice = side.pitch * side.height;
    char* base = side.type == host_memory ? side.host : side.device;
    const Rows rows{base + side.z * slice + side.y * side.pitch + side.x, side.pitch, slice};
    const auto bytes = static_cast<std::size_t>(rows.at(copy, copy.height * copy.depth - 1) - rows.first) + copy.width;
    is_pageable = (side.type == host_memory || side.type == unified_memory) && !can_copy(gpu, rows.first, 1);
    const bool overlaps =
        (copy.height > 1 && side.pitch < side.x + copy.width) || (copy.depth > 1 && side.height < side.y + copy.height);
    const bool is_valid = base != nullptr && !overlaps && (is_pageable || can_copy(gpu, rows.first, bytes));
    return is_valid ? std::optional(rows) : std::nullopt;
}

void copy_rows(const Copy3D& copy, const Rows& target, const Rows& source) {
    for (std::size_t row = 0; row < copy.height * copy.depth; ++row) {
        std::memmove(target.at(copy, row), source.at(copy, row), copy.width);
    }
}

Result queue_rows(Gpu& gpu, const Copy3D& copy, Stream* stream) {
    const std::size_t bytes = copy.width * copy.height * copy.depth;
    if (bytes == 0) {
        return success;
    }
    bool is_from_pageable = false;
    bool is_to_pageable = false;
    auto source = rows_of(gpu, copy, copy.source, is_from_pageable);
    const auto target = rows_of(gpu, copy, copy.target, is_to_pageable);
    if (!source || !target) {
        return invalid_value;
    }
    const auto staged = std::make_shared<std::vector<char>>(is_from_pageable ? bytes : 0);
    if (is_from_pageable) {
        const Rows packed{staged->data(), copy.width, copy.width * copy.height};
        copy_rows(copy, packed, *source);
        source = packed;
    }
    gpu.enqueue(
        stream, [copy, source, target, staged] { copy_rows(copy, *target, *source); },
        static_cast<double>(bytes) / host_rate);
    return is_to_pageable ? driver().wait_for({gpu.stream_of(stream).end()}) : success;
}

/// Queues a copy between the host and the GPU, in either direction. A large copy gets a wrong bit if `fault` is on.
/// A pageable source is read before this returns, and a pageable target is written before this returns.
Result queue_copy(Gpu& gpu, Stream* stream, char* target, const char* source, std::size_t bytes, const char* fault) {
    if (bytes == 0) {
        return success;
    }
    const auto staged = std::make_shared<std::vector<char>>();
    for (const char* side : {source, static_cast<const char*>(target)}) {
        if (side == nullptr || reaches(gpu, side, 1) != reaches(gpu, side, bytes)) {
            return invalid_value;
        }
    }
    if (!reaches(gpu, source, bytes)) {
        staged->assign(source, source + bytes);
    }
    constexpr std::size_t large = 16384; // Tallies and tables are smaller, and stay intact.
    const bool corrupts = bytes >= large && gpu.has(fault);
    const double rate =
        host_rate / (gpu.has("half-link") ? 2 : 1) / (gpu.has("slow-copies") || gpu.has("slow-link") ? 3.5 : 1);
    const auto copy = [=] {
        std::memcpy(target, staged->empty() ? source : staged->data(), bytes);
        if (corrupts) {
            // A high bit of the word is flipped, since a float's lowest bit may be rounded away, depending on the
            // random input.
            char& byte = target[bytes / 2 + 3];
            byte = static_cast<char>(byte ^ 0x40);
        }
    };
    gpu.enqueue(stream, copy, static_cast<double>(bytes) / rate);
    return reaches(gpu, target, bytes) ? success : driver().wait_for({gpu.stream_of(stream).end()});
}

Result queue_upload(Gpu& gpu, Stream* stream, char* target, const char* source, std::size_t bytes) {
    return reaches(gpu, target, bytes) ? queue_copy(gpu, stream, target, source, bytes, "bad-upload") : invalid_value;
}

Result finish_default_stream() {
    return in_context([](Gpu& gpu) { return driver().wait_for({gpu.default_stream.end()}); });
}

Result pin(const Gpu& gpu, const char* pointer, std::size_t bytes) {
    if (pointer == nullptr || bytes == 0) {
        return invalid_value;
    }
    const auto next = driver().pinned.lower_bound(pointer);
    if (driver().pinned_room_at(pointer) != 0 || (next != driver().pinned.end() && next->first < pointer + bytes)) {
        return already_registered;
    }
    driver().pinned[pointer] = {bytes, &gpu};
    return success;
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
    return on_memory(nullptr, 0, [&](Gpu& gpu) {
        *total = gpu.memory.size();
        *free = gpu.free_bytes();
    });
}

int cuMemAlloc_v2(char** pointer, std::size_t bytes) {
    return in_context([&](Gpu& gpu) {
        *pointer = bytes <= gpu.free_bytes() ? gpu.memory.allocate(bytes) : nullptr;
        gpu.publish_use();
        if (bytes == 0) {
            return invalid_value;
        }
        return *pointer != nullptr ? success : out_of_memory;
    });
}

int cuMemAllocPitch_v2(char** pointer, std::size_t* pitch, std::size_t width, std::size_t height, unsigned /*item*/) {
    constexpr std::size_t alignment = 512;
    *pitch = (width + alignment - 1) / alignment * alignment;
    return cuMemAlloc_v2(pointer, *pitch * height);
}

int cuMemGetAddressRange_v2(const char** start, std::size_t* bytes, const char* pointer) {
    return in_context([&](Gpu& gpu) {
        *start = gpu.memory.start_of(pointer);
        *bytes = gpu.memory.room_at(*start);
        return *start != nullptr ? success : not_found;
    });
}

/// The stand-in knows only the type of memory, and the device of device memory.
int cuPointerGetAttribute(int* value, int attribute, const char* pointer) {
    constexpr int memory_type = 2;
    constexpr int device_ordinal = 9;
    return locked([&] {
        for (int device = 0; attribute == device_ordinal && device < std::ssize(driver().gpus); ++device) {
            if (driver().gpus[static_cast<std::size_t>(device)].memory.room_at(pointer) != 0) {
                *value = device;
                return success;
            }
        }
        const bool is_pinned = driver().pinned_room_at(pointer) != 0;
        if (attribute != memory_type || (!is_pinned && driver().owner_of(pointer) == nullptr)) {
            return invalid_value;
        }
        *value = is_pinned ? host_memory : device_memory;
        return success;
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
        Gpu* owner = driver().owner_of(pointer);
        return pointer == nullptr || (owner != nullptr && owner->free(pointer)) ? success : invalid_value;
    });
}

int cuMemHostAlloc(char** pointer, std::size_t bytes, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) {
        *pointer = new char[bytes];
        return pin(gpu, *pointer, bytes);
    });
}

int cuMemHostRegister_v2(const char* pointer, std::size_t bytes, unsigned /*flags*/) {
    return in_context([&](Gpu& gpu) { return pin(gpu, pointer, bytes); });
}

int cuMemHostUnregister(const char* pointer) {
    return in_context([&](Gpu& gpu) {
        gpu.drain();
        return driver().pinned.erase(pointer) == 1 ? success : not_registered;
    });
}

int cuMemFreeHost(const char* pointer) {
    const int result = cuMemHostUnregister(pointer);
    if (result == success) {
        delete[] pointer;
    }
    return result == not_registered ? invalid_value : result;
}

int cuMemHostGetDevicePointer_v2(char** on_device, char* pointer, unsigned /*flags*/) {
    *on_device = pointer;
    return in_context([&](Gpu& /*gpu*/) { return driver().pinned_room_at(pointer) != 0 ? success : invalid_value; });
}

int cuMemsetD8Async(char* pointer, unsigned char byte, std::size_t count, Stream* stream) {
    return fill(pointer, byte, count, stream);
}

int cuMemsetD16Async(char* pointer, unsigned short half, std::size_t count, Stream* stream) {
    return fill(pointer, half, count, stream);
}

int cuMemsetD32Async(char* pointer, unsigned word, std::size_t count, Stream* stream) {
    return fill(pointer, word, count, stream);
}

/// As driver 580 does on an H200, a short copy in an idle stream reads its pinned source at once, whatever the legacy
/// stream orders before it.
int cuMemcpyHtoDAsync_v2(char* target, const char* source, std::size_t bytes, Stream* stream) {
    return in_stream(stream, [&](Gpu& gpu) {
        const bool reads_early =
            bytes <= 4096 && driver().pinned_room_at(source) >= bytes && gpu.stream_of(stream).end().is_reached();
        const std::vector<char> early(source, source + (reads_early ? bytes : 0));
        return queue_upload(gpu, stream, target, reads_early ? early.data() : source, bytes);
    });
}

int cuMemcpyDtoHAsync_v2(char* target, const char* source, std::size_t bytes, Stream* stream) {
    return in_stream(stream, [&](Gpu& gpu) {
        return reaches(gpu, source, bytes) ? queue_copy(gpu, stream, target, source, bytes, "bad-download")
                                           : invalid_value;
    });
}

int cuMemcpyDtoDAsync_v2(char* target, const char* source, std::size_t bytes, Stream* stream) {
    return in_stream(stream, [&](Gpu& gpu) {
        if (!can_copy(gpu, target, bytes) || !can_copy(gpu, source, bytes)) {
            return invalid_value;
        }
        gpu.enqueue(
            stream, [=] { std::copy_n(source, bytes, target); }, 2 * static_cast<double>(bytes) / memory_rate);
        return success;
    });
}

int cuMemcpy3DAsync_v2(const Copy3D* copy, Stream* stream) {
    return in_context([&](Gpu& gpu) { return queue_rows(gpu, *copy, stream); });
}

int cuMemcpy2DAsync_v2(const Copy2D* flat, Stream* stream) {
    const auto deepen = [](const FlatSide& side) {
        return CopySide{side.x, side.y, 0, 0, side.type, side.host, side.device, side.array, nullptr, side.pitch, 0};
    };
    const Copy3D copy{deepen(flat->source), deepen(flat->target), flat->width, flat->height, 1};
    return cuMemcpy3DAsync_v2(&copy, stream);
}

// The synchronous copies wait only for the default stream.
int cuMemcpyHtoD_v2(char* target, const char* source, std::size_t bytes) {
    const int result = in_context([&](Gpu& gpu) { return queue_upload(gpu, nullptr, target, source, bytes); });
    return result != success ? result : finish_default_stream();
}

int cuMemcpyDtoH_v2(char* target, const char* source, std::size_t bytes) {
    const int result = cuMemcpyDtoHAsync_v2(target, source, bytes, nullptr);
    return result != success ? result : finish_default_stream();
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

/// As the programming guide says of a copy between two GPUs in the null stream, it comes after all earlier work of both
/// GPUs, and before all their later work.
int cuMemcpyDtoD_v2(char* target, const char* source, std::size_t bytes) {
    return in_context([&](Gpu& gpu) {
        if (!can_copy(gpu, target, bytes) || !can_copy(gpu, source, bytes)) {
            return invalid_value;
        }
        std::set<Gpu*> both{driver().owner_of(target), driver().owner_of(source)};
        std::erase_if(both, [&](const Gpu* one) { return one == nullptr || one == &gpu; });
        for (Gpu* other : both) {
            gpu.default_stream.follow(other->ordered(nullptr).end());
        }
        gpu.enqueue(
            nullptr, [=] { std::copy_n(source, bytes, target); }, 2 * static_cast<double>(bytes) / memory_rate);
        for (Gpu* other : both) {
            other->default_stream.follow(gpu.default_stream.end());
        }
        return success;
    });
}

int cuMemcpyPeer(char* target, Gpu* /*receiver*/, const char* source, Gpu* /*sender*/, std::size_t bytes) {
    return cuMemcpyDtoD_v2(target, source, bytes);
}

int cuIpcGetMemHandle(IpcHandle* handle, const char* pointer) {
    const Result result = on_memory(pointer, 1, [&](Gpu& gpu) {
        *handle = {getpid(), gpu.memory.file(), gpu.memory.offset_of(pointer), gpu.number, gpu_instance_of(gpu), {}};
    });
    return result == success && Driver::current->has("no-ipc") ? not_supported : result;
}

int cuIpcOpenMemHandle(char** pointer, IpcHandle handle, unsigned /*flags*/) {
    // NVIDIA supports no IPC between GPU instances.
    if (const Gpu* own = Driver::current; own == nullptr || gpu_instance_of(*own) != handle.gpu_instance ||
                                          (own->instance && own->number != handle.gpu)) {
        return invalid_value;
    }
    const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    const int file = handle.process != getpid() ? open(path.c_str(), O_RDWR | O_CLOEXEC) : -1;
    void* base = mmap(nullptr, memory_bytes(handle.gpu), PROT_READ | PROT_WRITE,
                      has_fault("lost-ipc", handle.gpu) ? MAP_PRIVATE : MAP_SHARED, file, 0);
    close(file);
    if (base == MAP_FAILED) { // NOLINT(performance-no-int-to-ptr)
        return invalid_context;
    }
    *pointer = static_cast<char*>(base) + handle.offset;
    return on_memory(nullptr, 0, [&](Gpu& /*gpu*/) {
        driver().mappings[*pointer] = {*pointer, memory_bytes(handle.gpu) - handle.offset};
    });
}

int cuIpcCloseMemHandle(char* pointer) {
    return locked([&] { return driver().mappings.erase(pointer) == 1 ? success : invalid_value; });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
