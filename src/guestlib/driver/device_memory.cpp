// The calls that give the program a device address, and those that say what an address is.

#include "guestlib/driver/addresses.hpp"
#include "guestlib/driver/capture.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/own_calls.hpp"
#include "guestlib/driver/pinned_memory.hpp"

#include <cstring>

namespace gpuvm::guestlib::driver {
namespace {

using cuda::PointerAttribute;

/// Claims the addresses of a new allocation. If that fails, the allocation is freed.
template <typename Free>
Result claim_or_free(Word address, Word bytes, Free free) {
    try {
        claim_device_range(address, bytes);
    } catch (const Failure&) {
        free();
        throw;
    }
    return cuda::success;
}

Result find_global(Call call, Word* address, Word* bytes, Word owner, const char* name) {
    Word found = 0;
    Word length = 0;
    check(remote(call, &found, &length, owner, name));
    claim_device_range(found, length);
    store_if_wanted(address, found);
    store_if_wanted(bytes, length);
    return cuda::success;
}

std::size_t width_of(PointerAttribute attribute) {
    switch (attribute) {
    case PointerAttribute::context:
    case PointerAttribute::device_pointer:
    case PointerAttribute::host_pointer:
    case PointerAttribute::buffer_id:
    case PointerAttribute::range_start:
    case PointerAttribute::range_size:
    case PointerAttribute::handle_types:
    case PointerAttribute::pool:
    case PointerAttribute::mapping_size:
    case PointerAttribute::mapping_base:
    case PointerAttribute::block_id:
        return sizeof(Word);
    default:
        return sizeof(int);
    }
}

/// Returns an attribute that this library knows better than the worker, which sees whole blocks or nothing.
std::optional<Word> attribute_of(const HostRange& range, PointerAttribute attribute, Word address) {
    switch (attribute) {
    case PointerAttribute::context:
        return range.context;
    case PointerAttribute::memory_type:
        return to_word(cuda::MemoryType::host);
    case PointerAttribute::host_pointer:
        return address;
    case PointerAttribute::range_start:
        return range.start;
    case PointerAttribute::range_size:
        return range.bytes;
    case PointerAttribute::device_ordinal:
        return to_word(device_of(range.context));
    default:
        return std::nullopt;
    }
}

std::size_t width_of_pool_attribute(unsigned attribute) {
    return attribute >= to_word(cuda::PoolAttribute::release_threshold) ? sizeof(Word) : sizeof(int);
}

} // namespace

Result own::cuMemAlloc_v2(Word* address, Word bytes) {
    forbid_during_capture();
    check(remote(Call::cuMemAlloc_v2, &required(address), bytes));
    return claim_or_free(*address, bytes, [&] { remote(Call::cuMemFree_v2, *address); });
}

Result own::cuMemAllocPitch_v2(Word* address, Word* pitch, Word width, Word height, unsigned element_bytes) {
    forbid_during_capture();
    check(remote(Call::cuMemAllocPitch_v2, &required(address), &required(pitch), width, height, element_bytes));
    return claim_or_free(*address, *pitch * height, [&] { remote(Call::cuMemFree_v2, *address); });
}

Result own::cuMemFree_v2(Word address) {
    if (address != 0) {
        forbid_during_capture();
    }
    return remote(Call::cuMemFree_v2, address);
}

Result own::cuMemAllocAsync(Word* address, Word bytes, Word stream) {
    check(remote(Call::cuMemAllocAsync, &required(address), bytes, stream));
    return claim_or_free(*address, bytes, [&] { remote(Call::cuMemFreeAsync, *address, stream); });
}

Result own::cuMemAllocFromPoolAsync(Word* address, Word bytes, Word pool, Word stream) {
    check(remote(Call::cuMemAllocFromPoolAsync, &required(address), bytes, pool, stream));
    return claim_or_free(*address, bytes, [&] { remote(Call::cuMemFreeAsync, *address, stream); });
}

Result own::cuMemAddressReserve(Word* address, Word bytes, Word alignment, Word wanted, Word flags) {
    // A wish for an address outside the device's ranges is most likely taken in this process, so it is dropped.
    const bool is_near = place_of(wanted) == Place::device || place_of(wanted - 1) == Place::device;
    check(remote(Call::cuMemAddressReserve, &required(address), bytes, alignment, is_near ? wanted : 0, flags));
    return claim_or_free(*address, bytes, [&] { remote(Call::cuMemAddressFree, *address, bytes); });
}

Result own::cuModuleGetGlobal_v2(Word* address, Word* bytes, Word module, const char* name) {
    return find_global(Call::cuModuleGetGlobal_v2, address, bytes, module, name);
}

Result own::cuLibraryGetGlobal(Word* address, Word* bytes, Word library, const char* name) {
    return find_global(Call::cuLibraryGetGlobal, address, bytes, library, name);
}

Result own::cuMemGetAddressRange_v2(Word* start, Word* bytes, Word address) {
    if (place_of(address) == Place::device) {
        return remote(Call::cuMemGetAddressRange_v2, start, bytes, address);
    }
    const auto range = find_host_range(address);
    if (!range) {
        return cuda::not_found;
    }
    store_if_wanted(start, range->start);
    store_if_wanted(bytes, range->bytes);
    return cuda::success;
}

Result own::cuPointerGetAttribute(void* data, PointerAttribute attribute, Word address) {
    const Place place = place_of(address);
    const auto range = place != Place::device ? find_host_range(address) : std::nullopt;
    const std::optional<Word> known = range ? attribute_of(*range, attribute, address) : std::nullopt;
    Word value = known.value_or(0);
    if (!known) {
        // A GPU on another host has no address for pinned memory.
        const bool is_out_of_reach = is_streamed() && (attribute == PointerAttribute::device_pointer ||
                                                       attribute == PointerAttribute::mapping_base);
        const bool worker_knows = place == Place::device || (place == Place::pinned && range && !is_out_of_reach);
        check(worker_knows ? remote(Call::cuPointerGetAttribute, &value, attribute, for_worker(address))
                           : cuda::invalid_value);
    }
    std::memcpy(&required(static_cast<std::byte*>(data)), &value, width_of(attribute));
    return cuda::success;
}

/// Unlike the call for one attribute, this one succeeds for memory that CUDA does not know.
Result own::cuPointerGetAttributes(unsigned count, const PointerAttribute* attributes, void** data, Word address) {
    check(attributes != nullptr && data != nullptr ? cuda::success : cuda::invalid_value);
    for (unsigned index = 0; index < count; ++index) {
        check(data[index] != nullptr && attributes[index] <= PointerAttribute::last ? cuda::success
                                                                                    : cuda::invalid_value);
        try {
            cuPointerGetAttribute(data[index], attributes[index], address);
        } catch (const Failure& failure) {
            check(failure.result == cuda::invalid_value ? cuda::success : failure.result);
            constexpr std::int64_t invalid_device = -2;
            std::int64_t none = attributes[index] == PointerAttribute::device_ordinal ? invalid_device : 0;
            if (attributes[index] == PointerAttribute::host_pointer && place_of(address) == Place::pageable) {
                none = static_cast<std::int64_t>(address);
            }
            std::memcpy(data[index], &none, width_of(attributes[index]));
        }
    }
    return cuda::success;
}

Result own::cuMemPoolGetAttribute(Word pool, unsigned attribute, std::byte* data) {
    Word value = 0;
    check(remote(Call::cuMemPoolGetAttribute, pool, attribute, &value));
    std::memcpy(&required(data), &value, width_of_pool_attribute(attribute));
    return cuda::success;
}

Result own::cuMemPoolSetAttribute(Word pool, unsigned attribute, const std::byte* data) {
    Word value = 0;
    std::memcpy(&value, &required(data), width_of_pool_attribute(attribute));
    return remote(Call::cuMemPoolSetAttribute, pool, attribute, &value);
}

Result own::cuTensorMapEncodeTiled(void* map, unsigned type, unsigned rank, Word address, const Word* sizes,
                                   const Word* strides, const unsigned* box, const unsigned* steps, unsigned interleave,
                                   unsigned swizzle, unsigned promotion, unsigned fill) {
    constexpr unsigned max_rank = 5;
    check(rank >= 1 && rank <= max_rank ? cuda::success : cuda::invalid_value);
    const auto widened = []<typename T>(const T* values, unsigned count) {
        std::array<T, max_rank> all{};
        std::copy_n(count > 0 ? &required(values) : values, count, all.begin());
        return all;
    };
    return remote(Call::cuTensorMapEncodeTiled, map, type, rank, address, widened(sizes, rank).data(),
                  widened(strides, rank - 1).data(), widened(box, rank).data(), widened(steps, rank).data(), interleave,
                  swizzle, promotion, fill);
}

} // namespace gpuvm::guestlib::driver
