// Copies and memsets. Most become the asynchronous form, on the default stream if the program has named none.

#include "guestlib/driver/copies.hpp"

#include "guestlib/driver/addresses.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/own_calls.hpp"
#include "guestlib/driver/pinned_memory.hpp"
#include "guestlib/driver/staging.hpp"
#include "guestlib/driver/twins.hpp"

#include <cstring>

namespace gpuvm::guestlib::driver {
namespace {

/// One end of a copy.
struct End {
    Word address;
    Place place;
};

End any_end(Word address) {
    return {address, place_of(address)};
}

/// The driver knows device addresses that this library has not seen, and refuses the wrong ones.
End device_end(Word address) {
    return {address, place_of(address) == Place::pinned && find_host_range(address) ? Place::pinned : Place::device};
}

/// A call waits for its answer if the driver is likely to refuse it, so that the error comes when it does natively.
Wait wait_unless_known(Word address, Timing timing = Timing::async) {
    return timing == Timing::sync || place_of(address) == Place::pageable ? Wait::always : Wait::as_listed;
}

[[noreturn]] void refuse_pageable_in_graph() {
    if (is_streamed()) {
        refuse_across_hosts("host memory in a graph");
    }
    refuse("pageable memory in a graph",
           "the GPU cannot reach a guest's ordinary memory; allocate the buffer with cudaMallocHost");
}

/// Waits for all that a new operation in the stream would wait for. A wait for any stream but the legacy one would
/// leave out the legacy stream's work, which an event covers.
void wait_for_earlier_work(Word stream) {
    if (resolve_stream(stream) <= cuda::legacy_stream) {
        check(remote(Call::cuStreamSynchronize, stream));
        return;
    }
    Word event = 0;
    check(remote(Call::cuEventCreate, &event, cuda::event_without_timing));
    Result result = remote_now(Call::cuEventRecord, event, stream);
    result = result != cuda::success ? result : remote(Call::cuEventSynchronize, event);
    remote(Call::cuEventDestroy_v2, event);
    check(result);
}

/// NVIDIA's driver reads the pinned source of a short asynchronous copy at once if the copy's own stream is idle, also
/// if the legacy stream orders other work before it. A synchronous copy must get what that work has written.
void before_direct_copy(const End& source, Word stream, Timing timing) {
    if (timing == Timing::sync && source.place == Place::pinned) {
        wait_for_earlier_work(stream);
    }
}

/// Prepares for the CPU to read or write an end that is not on the device.
void before_pageable(const End& source, const End& target, Word stream, Timing timing) {
    check(source.address != 0 && target.address != 0 ? cuda::success : cuda::invalid_value);
    if (is_capturing(stream)) {
        refuse_pageable_in_graph();
    }
    // Natively, registered memory is read in the stream's order. Other pageable memory is read after the earlier host
    // functions, which may fill it, if the copy is synchronous.
    if (source.place == Place::pageable &&
        ((timing == Timing::sync && process.has_host_functions) || find_host_range(source.address))) {
        wait_for_earlier_work(stream);
    }
}

End given_end(const cuda::CopySide& side) {
    if (side.type == cuda::MemoryType::array) {
        refuse("copies to or from a CUDA array", "use linear memory, or pass a whole GPU through with 'gpuvm attach'");
    }
    check(side.type >= cuda::MemoryType::host && side.type <= cuda::MemoryType::unified ? cuda::success
                                                                                        : cuda::invalid_value);
    if (side.type == cuda::MemoryType::device) {
        return device_end(side.device);
    }
    return any_end(side.type == cuda::MemoryType::host ? side.host : side.device);
}

/// A transfer between two hosts has one row. So any other copy there treats pinned memory as registered memory.
End end_of(const cuda::CopySide& side) {
    const End end = given_end(side);
    if (end.place != Place::pinned || !is_streamed()) {
        return end;
    }
    check(find_host_range(end.address) ? cuda::success : cuda::invalid_value);
    return {end.address, Place::pageable};
}

cuda::CopySide side_at(cuda::CopySide side, const End& end) {
    const bool is_device = end.place == Place::device;
    side.type = is_device ? cuda::MemoryType::device : cuda::MemoryType::host;
    side.device = is_device ? end.address : 0;
    side.host = is_device ? 0 : end.address;
    return side;
}

/// Copies one layer of a copy that has pageable memory at one end, or at both.
void copy_layer(const cuda::Copy3d& copy, const End& target, const End& source, Word layer, Word stream,
                Timing timing) {
    const auto start = [&](const cuda::CopySide& side, const End& end) {
        const bool has_rows = copy.height > 1 || copy.depth > 1;
        const bool fits = ((!has_rows && side.pitch == 0) || side.pitch >= side.x_bytes + copy.width_bytes) &&
                          ((copy.depth == 1 && side.height == 0) || side.height >= side.y + copy.height);
        check(fits ? cuda::success : cuda::invalid_value);
        return end.address + ((side.z + layer) * side.height + side.y) * side.pitch + side.x_bytes;
    };
    const Word to = start(copy.target, target);
    const Word from = start(copy.source, source);
    const bool is_dense = copy.target.pitch == copy.width_bytes && copy.source.pitch == copy.width_bytes;
    const Word width = copy.width_bytes * (is_dense ? copy.height : 1);
    const Word rows = is_dense ? 1 : copy.height;
    if (target.place == Place::device) {
        upload_pageable({from_word<std::byte*>(from), copy.source.pitch, to, copy.target.pitch, width, rows}, stream,
                        timing);
    } else if (source.place == Place::device) {
        download_pageable({from_word<std::byte*>(to), copy.target.pitch, from, copy.source.pitch, width, rows}, stream);
    } else {
        wait_for_earlier_work(stream);
        for (Word row = 0; row < rows; ++row) {
            std::memmove(from_word<void*>(to + row * copy.target.pitch),
                         from_word<void*>(from + row * copy.source.pitch), width);
        }
    }
}

Result copy_3d(const cuda::Copy3d& copy, Word stream, Timing timing) {
    const End source = end_of(copy.source);
    const End target = end_of(copy.target);
    if (copy.width_bytes == 0 || copy.height == 0 || copy.depth == 0) {
        return cuda::success;
    }
    if (source.place != Place::pageable && target.place != Place::pageable) {
        const cuda::Copy3d direct = copy_for_graph(copy);
        before_direct_copy(source, stream, timing);
        check(remote(Call::cuMemcpy3DAsync_v2, &direct, stream));
        const bool has_host = source.place == Place::pinned || target.place == Place::pinned;
        return timing == Timing::sync && has_host ? remote(Call::cuStreamSynchronize, stream) : cuda::success;
    }
    const ContextScope scope(context_of_stream(stream)); // An event must be of its stream's context.
    before_pageable(source, target, stream, timing);
    for (Word layer = 0; layer < copy.depth; ++layer) {
        copy_layer(copy, target, source, layer, stream, timing);
    }
    return cuda::success;
}

/// Copies between pinned memory and a GPU on another host.
Result copy_through_twin(const End& target, const End& source, Word bytes, Word stream, Timing timing) {
    const bool is_upload = source.place == Place::pinned;
    const Word pinned = is_upload ? source.address : target.address;
    const Word device = is_upload ? target.address : source.address;
    const auto range = find_host_range(pinned);
    check(range && bytes <= range->start + range->bytes - pinned ? cuda::success : cuda::invalid_value);
    const ContextScope scope(context_of_stream(stream));
    if (is_capturing(stream)) {
        refuse_pageable_in_graph();
    }
    check(queue_pinned_copy(is_upload ? channel::Direction::to_gpu : channel::Direction::from_gpu, pinned, device,
                            bytes, stream, wait_unless_known(device, timing)));
    return timing == Timing::sync ? remote(Call::cuStreamSynchronize, stream) : cuda::success;
}

Result copy_bytes(const End& target, const End& source, Word bytes, Word stream, Timing timing) {
    const bool has_device = target.place == Place::device || source.place == Place::device;
    if (target.place == Place::pageable || source.place == Place::pageable || !has_device || bytes == 0) {
        const cuda::CopySide side{0, 0, 0, 0, {}, 0, 0, 0, 0, bytes, 1};
        return copy_3d({side_at(side, source), side_at(side, target), bytes, 1, 1}, stream, timing);
    }
    if (source.place != target.place && is_streamed()) {
        return copy_through_twin(target, source, bytes, stream, timing);
    }
    // The driver orders its own synchronous copy between two cards with the work of both.
    if (timing == Timing::sync && resolve_stream(stream) <= cuda::legacy_stream) {
        const Call call = source.place == Place::pinned   ? Call::cuMemcpyHtoD_v2
                          : target.place == Place::pinned ? Call::cuMemcpyDtoH_v2
                                                          : Call::cuMemcpyDtoD_v2;
        return remote(call, target.address, source.address, bytes);
    }
    const Call call = source.place == Place::pinned   ? Call::cuMemcpyHtoDAsync_v2
                      : target.place == Place::pinned ? Call::cuMemcpyDtoHAsync_v2
                                                      : Call::cuMemcpyDtoDAsync_v2;
    const Wait wait = std::max(wait_unless_known(target.address, timing), wait_unless_known(source.address));
    before_direct_copy(source, stream, timing);
    check(forward(call, {target.address, source.address, bytes, stream}, wait));
    // As natively, a synchronous copy within the device does not wait for the GPU.
    return timing == Timing::sync && call != Call::cuMemcpyDtoDAsync_v2 ? remote(Call::cuStreamSynchronize, stream)
                                                                        : cuda::success;
}

cuda::Copy3d as_3d(const own::Copy2d& copy) {
    const auto side = [&](const own::Copy2d::Side& flat) {
        return cuda::CopySide{flat.x_bytes, flat.y,     0, 0,          flat.type,           flat.host,
                              flat.device,  flat.array, 0, flat.pitch, flat.y + copy.height};
    };
    return {side(copy.source), side(copy.target), copy.width_bytes, copy.height, 1};
}

/// Returns the target of a memset. Throws Failure if the GPU cannot reach it.
Word memset_target(Word address) {
    if (is_streamed() && place_of(address) == Place::pinned) {
        refuse_across_hosts("a memset of pinned memory");
    }
    return address;
}

/// As natively, a synchronous memset waits for the GPU only if its target is pinned memory.
template <typename... Args>
Result memset_now(Call call, Word address, Args... args) {
    check(remote_now(call, memset_target(address), args..., 0));
    return place_of(address) == Place::pinned ? remote(Call::cuStreamSynchronize, 0) : cuda::success;
}

} // namespace

cuda::Copy3d copy_for_graph(const cuda::Copy3d& copy) {
    const End source = end_of(copy.source);
    const End target = end_of(copy.target);
    if (source.place == Place::pageable || target.place == Place::pageable) {
        check(source.address != 0 && target.address != 0 ? cuda::success : cuda::invalid_value);
        refuse_pageable_in_graph();
    }
    return {side_at(copy.source, source), side_at(copy.target, target), copy.width_bytes, copy.height, copy.depth};
}

Result own::cuMemcpy(Word target, Word source, Word bytes) {
    return copy_bytes(any_end(target), any_end(source), bytes, 0, Timing::sync);
}

Result own::cuMemcpyAsync(Word target, Word source, Word bytes, Word stream) {
    return copy_bytes(any_end(target), any_end(source), bytes, stream, Timing::async);
}

Result own::cuMemcpyHtoD_v2(Word target, Word source, Word bytes) {
    return copy_bytes(device_end(target), any_end(source), bytes, 0, Timing::sync);
}

Result own::cuMemcpyHtoDAsync_v2(Word target, Word source, Word bytes, Word stream) {
    return copy_bytes(device_end(target), any_end(source), bytes, stream, Timing::async);
}

Result own::cuMemcpyDtoH_v2(Word target, Word source, Word bytes) {
    return copy_bytes(any_end(target), device_end(source), bytes, 0, Timing::sync);
}

Result own::cuMemcpyDtoHAsync_v2(Word target, Word source, Word bytes, Word stream) {
    return copy_bytes(any_end(target), device_end(source), bytes, stream, Timing::async);
}

Result own::cuMemcpyDtoD_v2(Word target, Word source, Word bytes) {
    return copy_bytes(device_end(target), device_end(source), bytes, 0, Timing::sync);
}

Result own::cuMemcpyDtoDAsync_v2(Word target, Word source, Word bytes, Word stream) {
    return copy_bytes(device_end(target), device_end(source), bytes, stream, Timing::async);
}

Result own::cuMemcpyPeer(Word target, Word target_context, Word source, Word source_context, Word bytes) {
    // The worker's default stream is the legacy one, which is ordered with each thread's own.
    return remote(Call::cuMemcpyPeer, target, target_context, source, source_context, bytes);
}

Result own::cuMemcpy2D_v2(const Copy2d* copy) {
    return copy_3d(as_3d(required(copy)), 0, Timing::sync);
}

Result own::cuMemcpy2DAsync_v2(const Copy2d* copy, Word stream) {
    return copy_3d(as_3d(required(copy)), stream, Timing::async);
}

Result own::cuMemcpy3D_v2(const cuda::Copy3d* copy) {
    return copy_3d(required(copy), 0, Timing::sync);
}

Result own::cuMemcpy3DAsync_v2(const cuda::Copy3d* copy, Word stream) {
    return copy_3d(required(copy), stream, Timing::async);
}

Result own::cuMemsetD8_v2(Word address, unsigned value, Word count) {
    return memset_now(Call::cuMemsetD8Async, address, value, count);
}

Result own::cuMemsetD2D8_v2(Word address, Word pitch, unsigned value, Word width, Word height) {
    return memset_now(Call::cuMemsetD2D8Async, address, pitch, value, width, height);
}

Result own::cuMemsetD8Async(Word address, unsigned value, Word count, Word stream) {
    return forward(Call::cuMemsetD8Async, {memset_target(address), value, count, stream}, wait_unless_known(address));
}

Result own::cuMemsetD16_v2(Word address, unsigned value, Word count) {
    return memset_now(Call::cuMemsetD16Async, address, value, count);
}

Result own::cuMemsetD2D16_v2(Word address, Word pitch, unsigned value, Word width, Word height) {
    return memset_now(Call::cuMemsetD2D16Async, address, pitch, value, width, height);
}

Result own::cuMemsetD16Async(Word address, unsigned value, Word count, Word stream) {
    return forward(Call::cuMemsetD16Async, {memset_target(address), value, count, stream}, wait_unless_known(address));
}

Result own::cuMemsetD32_v2(Word address, unsigned value, Word count) {
    return memset_now(Call::cuMemsetD32Async, address, value, count);
}

Result own::cuMemsetD2D32_v2(Word address, Word pitch, unsigned value, Word width, Word height) {
    return memset_now(Call::cuMemsetD2D32Async, address, pitch, value, width, height);
}

Result own::cuMemsetD32Async(Word address, unsigned value, Word count, Word stream) {
    return forward(Call::cuMemsetD32Async, {memset_target(address), value, count, stream}, wait_unless_known(address));
}

} // namespace gpuvm::guestlib::driver
