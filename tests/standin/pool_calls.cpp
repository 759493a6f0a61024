// The driver API's memory pools, and its physical allocations.

#include "gpu.hpp"

#include <algorithm>

namespace standin {

/// The start of both CUmemPoolProps and CUmemAllocationProp.
struct Location {
    int allocation_type;
    int handle_types;
    int location_type;
    int device;
};

struct Physical {
    Gpu* gpu;
    std::size_t bytes;
};

namespace {

constexpr std::size_t granularity = mebibytes(2);

std::uint64_t* attribute_of(Pool& pool, int attribute) {
    const std::map<int, std::uint64_t*> attributes{{4, &pool.release_threshold},
                                                   {5, &pool.reserved},
                                                   {6, &pool.most_reserved},
                                                   {7, &pool.used},
                                                   {8, &pool.most_used}};
    return attributes.contains(attribute) ? attributes.at(attribute) : nullptr;
}

} // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuDeviceGetDefaultMemPool(Pool** pool, int device) {
    return on_device(device, [&](Gpu& gpu) { *pool = &gpu.pools.front(); });
}

int cuDeviceGetMemPool(Pool** pool, int device) {
    return cuDeviceGetDefaultMemPool(pool, device);
}

int cuMemPoolGetAttribute(Pool* pool, int attribute, std::uint64_t* value) {
    return locked([&] {
        const std::uint64_t* field = attribute_of(*pool, attribute);
        *value = field != nullptr ? *field : 0;
        return field != nullptr ? success : invalid_value;
    });
}

int cuMemPoolSetAttribute(Pool* pool, int attribute, const std::uint64_t* value) {
    return locked([&] {
        std::uint64_t* field = attribute_of(*pool, attribute);
        const bool is_record = field == &pool->most_reserved || field == &pool->most_used;
        if (field != &pool->release_threshold && !(is_record && *value == 0)) {
            return invalid_value;
        }
        *field = *value;
        return success;
    });
}

int cuMemPoolCreate(Pool** pool, const Location* properties) {
    return on_device(properties->device, [&](Gpu& gpu) { *pool = &gpu.pools.emplace_back(Pool{&gpu}); });
}

int cuMemPoolTrimTo(Pool* pool, std::size_t kept) {
    return locked([&] {
        pool->gpu->trim(*pool, kept);
        return success;
    });
}

int cuMemPoolDestroy(Pool* pool) {
    if (pool == &pool->gpu->pools.front()) {
        return invalid_value;
    }
    pool->release_threshold = 0;
    return cuMemPoolTrimTo(pool, 0);
}

/// The pool may be of another GPU than the stream.
int cuMemAllocFromPoolAsync(char** pointer, std::size_t bytes, Pool* chosen, Stream* stream) {
    return in_stream(stream, [&](Gpu& streams_gpu) {
        Pool& pool = chosen != nullptr ? *chosen : streams_gpu.pools.front();
        Gpu& gpu = *pool.gpu;
        gpu.trim(pool, pool.reserved);
        const bool fits = bytes <= gpu.free_bytes() + (pool.reserved - pool.used);
        *pointer = fits ? gpu.memory.allocate(bytes) : nullptr;
        if (*pointer == nullptr) {
            return bytes == 0 ? success : out_of_memory;
        }
        pool.sizes[*pointer] = bytes;
        pool.used += bytes;
        pool.reserved = std::max(pool.reserved, pool.used);
        pool.most_used = std::max(pool.most_used, pool.used);
        pool.most_reserved = std::max(pool.most_reserved, pool.reserved);
        gpu.publish_use();
        return success;
    });
}

int cuMemAllocAsync(char** pointer, std::size_t bytes, Stream* stream) {
    return cuMemAllocFromPoolAsync(pointer, bytes, nullptr, stream);
}

int cuMemFreeAsync(char* pointer, Stream* stream) {
    return in_stream(stream, [&](Gpu& gpu) {
        Gpu* owner = driver().owner_of(pointer);
        if (owner == nullptr || owner->memory.start_of(pointer) != pointer) {
            return pointer == nullptr ? success : invalid_value;
        }
        const bool is_first = owner->pool_with(pointer).freed_at.emplace(pointer, gpu.ordered(stream).end()).second;
        return is_first ? success : invalid_value;
    });
}

int cuMemGetAllocationGranularity(std::size_t* bytes, const void* /*properties*/, int /*option*/) {
    *bytes = granularity;
    return success;
}

/// The memory counts as used, but the stand-in cannot map it.
int cuMemCreate(Physical** allocation, std::size_t bytes, const Location* properties, std::uint64_t flags) {
    if (bytes == 0 || bytes % granularity != 0 || flags != 0) {
        return invalid_value;
    }
    bool fits = true;
    const Result result = on_device(properties->device, [&](Gpu& gpu) {
        fits = bytes <= gpu.free_bytes();
        if (fits) {
            *allocation = new Physical{&gpu, bytes};
            gpu.physical_bytes += bytes;
            gpu.publish_use();
        }
    });
    return fits ? result : out_of_memory;
}

int cuMemRelease(const Physical* allocation) {
    return locked([&] {
        allocation->gpu->physical_bytes -= allocation->bytes;
        allocation->gpu->publish_use();
        delete allocation;
        return success;
    });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

} // namespace standin
