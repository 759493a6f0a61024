#include "guestlib/runtime/copies.hpp"

#include "generated/runtime_reasons.hpp"
#include "guestlib/runtime/calls.hpp"
#include "guestlib/runtime/context.hpp"
#include "guestlib/runtime/driver.hpp"
#include "guestlib/runtime/registry.hpp"

#include <algorithm>

namespace gpuvm::guestlib::runtime {
namespace {

struct Route {
    DriverMemory from, to;
    cu::LinearCopy* linear;
};

/// The index is a Direction.
constexpr std::array<Route, 5> routes{{
    {DriverMemory::host, DriverMemory::host, &cu::copy_any},
    {DriverMemory::host, DriverMemory::device, &cu::copy_to_device},
    {DriverMemory::device, DriverMemory::host, &cu::copy_to_host},
    {DriverMemory::device, DriverMemory::device, &cu::copy_on_device},
    {DriverMemory::unified, DriverMemory::unified, &cu::copy_any},
}};

const Route& route_of(Direction direction) {
    const auto index = static_cast<size_t>(direction);
    require(index < routes.size(), Error::invalid_direction);
    return routes[index];
}

bool is_empty(Size3 extent) {
    return extent.x == 0 || extent.y == 0 || extent.z == 0;
}

DriverCopySide driver_side(const CopySide& side, DriverMemory memory, Size3 extent) {
    if (side.array != nullptr) {
        fail(refuse("copies of CUDA arrays", arrays_reason));
    }
    require(side.memory.address != nullptr);
    if (extent.y > 1 || extent.z > 1) {
        require(side.memory.pitch >= extent.x, Error::invalid_pitch);
    }
    if (extent.z > 1) {
        require(side.memory.height >= extent.y, Error::invalid_pitch);
    }
    DriverCopySide result{};
    result.position = side.position;
    result.memory = memory;
    (memory == DriverMemory::host ? result.host : result.device) = side.memory.address;
    result.pitch = side.memory.pitch;
    result.height = side.memory.height;
    return result;
}

CopySide runtime_side(const DriverCopySide& side) {
    return {nullptr,
            side.position,
            {side.memory == DriverMemory::host ? side.host : side.device, side.pitch, 0, side.height}};
}

void* part_of_variable(const void* variable, size_t bytes, size_t offset, DriverMemory memory) {
    const std::span<char> whole = memory_of(variable);
    require(offset <= whole.size() && bytes <= whole.size() - offset);
    require(memory != DriverMemory::host, Error::invalid_direction);
    return whole.data() + offset;
}

bool is_within_current_device(int to_device, int from_device) {
    check_device(to_device);
    check_device(from_device);
    return to_device == from_device && to_device == current_device();
}

void synchronize_device(int device) {
    cu::ctx_set_current(retain_primary(device));
    const Error error = cu::ctx_synchronize.attempt();
    cu::ctx_set_current(current_context());
    check(error);
}

} // namespace

DriverCopy driver_copy(const Copy& box) {
    const Route& route = route_of(box.direction);
    return {driver_side(box.from, route.from, box.extent), driver_side(box.to, route.to, box.extent), box.extent};
}

Copy runtime_copy(const DriverCopy& box) {
    const auto* route = std::find_if(routes.begin(), routes.end(), [&](const Route& candidate) {
        return candidate.from == box.from.memory && candidate.to == box.to.memory;
    });
    const Direction direction =
        route == routes.end() ? Direction::inferred : static_cast<Direction>(route - routes.begin());
    return {runtime_side(box.from), runtime_side(box.to), box.extent, direction};
}

void* variable_as_target(const void* variable, size_t bytes, size_t offset, Direction direction) {
    return part_of_variable(variable, bytes, offset, route_of(direction).to);
}

void* variable_as_source(const void* variable, size_t bytes, size_t offset, Direction direction) {
    return part_of_variable(variable, bytes, offset, route_of(direction).from);
}

void copy(void* to, const void* from, size_t bytes, Direction direction, Queue queue) {
    if (bytes != 0) {
        (*route_of(direction).linear)(to, from, bytes, queue);
    }
}

void copy_2d(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
             Direction direction, Queue queue) {
    if (height == 1 && width <= std::min(to_pitch, from_pitch)) {
        copy(to, from, width, direction, queue);
        return;
    }
    const Copy box{{nullptr, {}, {from, from_pitch, width, height}},
                   {nullptr, {}, {to, to_pitch, width, height}},
                   {width, height, 1},
                   direction};
    copy_3d(&box, queue);
}

void copy_3d(const Copy* box, Queue queue) {
    if (!is_empty(target(box).extent)) {
        const DriverCopy converted = driver_copy(*box);
        cu::copy_box(&converted, queue);
    }
}

void copy_to_variable(const void* variable, const void* from, size_t bytes, size_t offset, Direction direction,
                      Queue queue) {
    if (bytes != 0) {
        copy(variable_as_target(variable, bytes, offset, direction), from, bytes, direction, queue);
    }
}

void copy_from_variable(void* to, const void* variable, size_t bytes, size_t offset, Direction direction, Queue queue) {
    if (bytes != 0) {
        copy(to, variable_as_source(variable, bytes, offset, direction), bytes, direction, queue);
    }
}

/// The driver's call for two contexts also copies memory of a pool that the other device has no access to.
void copy_peer(void* to, int to_device, const void* from, int from_device, size_t bytes, Queue queue) {
    if (is_within_current_device(to_device, from_device) || bytes == 0) {
        copy(to, from, bytes, Direction::device_to_device, queue);
    } else {
        cu::copy_between(to, retain_primary(to_device), from, retain_primary(from_device), bytes, queue);
    }
}

void copy_peer_3d(const PeerCopy* box, Queue queue) {
    const PeerCopy& peer = target(box);
    // A blocking copy comes after the earlier work of both devices, and before their later work.
    const bool orders_others = !is_within_current_device(peer.to_device, peer.from_device) && queue.blocking;
    if (orders_others) {
        synchronize_device(peer.to_device);
        synchronize_device(peer.from_device);
    }
    const Copy plain{peer.from, peer.to, peer.extent, Direction::device_to_device};
    copy_3d(&plain, queue);
    if (orders_others) {
        cu::ctx_synchronize();
    }
}

void fill(void* address, int value, size_t bytes, Queue queue) {
    if (bytes != 0) {
        cu::fill_bytes(address, static_cast<unsigned char>(value), bytes, queue);
    }
}

void fill_2d(void* address, size_t pitch, int value, size_t width, size_t height, Queue queue) {
    fill_3d({address, pitch, width, height}, value, {width, height, 1}, queue);
}

void fill_3d(PitchedPointer memory, int value, Size3 extent, Queue queue) {
    if (is_empty(extent)) {
        return;
    }
    require(extent.z == 1 || extent.y <= memory.height);
    if (extent.y == memory.height) {
        // The layers have no rows between them, so one call fills them all.
        require(!__builtin_mul_overflow(extent.y, extent.z, &extent.y));
        extent.z = 1;
    }
    for (size_t layer = 0; layer < extent.z; ++layer) {
        const char* start = static_cast<const char*>(memory.address) + layer * memory.pitch * memory.height;
        cu::fill_rows(start, memory.pitch, static_cast<unsigned char>(value), extent.x, extent.y, queue);
    }
}

} // namespace gpuvm::guestlib::runtime
