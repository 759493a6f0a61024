#include "gpu.hpp"

#include "holders.hpp"
#include "mps_pipes.hpp"

#include <algorithm>
#include <cstdio>

namespace standin {

Stream& Gpu::stream_of(Stream* handle) {
    const auto value = reinterpret_cast<std::uintptr_t>(handle);
    if (value != per_thread_handle) {
        return value > per_thread_handle ? *handle : default_stream;
    }
    thread_local std::map<const Gpu*, Stream*> own;
    if (!own.contains(this)) {
        own[this] = &streams.emplace_back(true);
    }
    return *own[this];
}

Stream& Gpu::ordered(Stream* handle) {
    Stream& stream = stream_of(handle);
    if (&stream == &default_stream) {
        for (Stream& other : streams) {
            if (other.is_blocking()) {
                stream.follow(other.end());
            }
        }
    } else if (stream.is_blocking()) {
        stream.follow(default_stream.end());
    }
    return stream;
}

void Gpu::enqueue(Stream* stream, std::function<void()> work, double seconds) {
    ordered(stream).enqueue(
        [work = std::move(work)] {
            work();
            for (const Gpu& gpu : driver().gpus) {
                gpu.memory.apply_stuck_bits();
            }
        },
        seconds);
}

Result Gpu::drain() {
    std::vector<Point> ends{default_stream.end()};
    for (Stream& stream : streams) {
        ends.push_back(stream.end());
    }
    return driver().wait_for(ends);
}

void Gpu::reset() {
    (void)drain();
    is_active = false;
    for (const auto& [pointer, bytes] : std::map(memory.allocations())) {
        if (!pool_with(pointer).sizes.contains(pointer)) {
            memory.free(pointer);
        }
    }
    local_bytes = 0;
    std::erase_if(driver().pinned, [this](const auto& entry) { return entry.second.owner == this; });
    publish_use();
}

std::size_t Gpu::used_bytes() const {
    const std::size_t context = is_active && holders::are_listed() ? context_bytes : 0;
    std::size_t spare = 0;
    for (const Pool& pool : pools) {
        spare += pool.reserved - pool.used;
    }
    return context + memory.allocated_bytes() + spare + physical_bytes + local_bytes;
}

std::size_t Gpu::free_bytes() const {
    return memory.size() - std::min(memory.size(), used_bytes() + holders::bytes_of_others(number));
}

void Gpu::publish_use() const {
    if (mps_pipes::join()) {
        holders::publish(holders::mps_clients, holders::unit_bytes);
    }
    holders::publish(number, used_bytes());
}

Pool& Gpu::pool_with(const char* pointer) {
    const auto found = std::find_if(pools.begin(), pools.end(), [&](Pool& one) { return one.sizes.contains(pointer); });
    return found != pools.end() ? *found : pools.front();
}

bool Gpu::free(const char* pointer) {
    Pool& pool = pool_with(pointer);
    if (const auto pooled = pool.sizes.extract(pointer)) {
        pool.used -= pooled.mapped();
    }
    const bool was_allocated = memory.free(pointer);
    publish_use();
    return was_allocated;
}

void Gpu::trim(Pool& pool, std::size_t kept) {
    std::erase_if(pool.freed_at,
                  [this](const auto& entry) { return entry.second.is_reached() && (free(entry.first), true); });
    if (const std::uint64_t target = std::max(pool.used, kept); target < pool.reserved) {
        pool.reserved = target;
        publish_use();
    }
}

Gpu* Driver::owner_of(const char* pointer) {
    const auto found =
        std::find_if(gpus.begin(), gpus.end(), [&](Gpu& gpu) { return gpu.memory.room_at(pointer) != 0; });
    return found != gpus.end() ? &*found : nullptr;
}

Gpu& Driver::owner_of(const Stream* stream) {
    const auto found = std::find_if(gpus.begin(), gpus.end(), [&](const Gpu& gpu) {
        return std::any_of(gpu.streams.begin(), gpu.streams.end(), [&](const Stream& one) { return &one == stream; });
    });
    return found != gpus.end() ? *found : *current;
}

std::size_t Driver::pinned_room_at(const char* pointer) const {
    auto found = pinned.upper_bound(pointer);
    if (found == pinned.begin()) {
        return 0;
    }
    --found;
    const char* end = found->first + found->second.bytes;
    return pointer < end ? static_cast<std::size_t>(end - pointer) : 0;
}

Result Driver::wait_for(const std::vector<Point>& points) {
    mutex.unlock();
    for (const Point& point : points) {
        point.wait();
    }
    flush_printed();
    mutex.lock();
    for (const Point& point : points) {
        Stream::advance_caller(point.time);
    }
    for (Gpu& gpu : gpus) {
        for (Pool& pool : gpu.pools) {
            gpu.trim(pool, pool.release_threshold);
        }
    }
    return sticky_error;
}

void Driver::print(const std::string& text) {
    const std::lock_guard lock(printed_mutex);
    printed += text;
}

void Driver::flush_printed() {
    const std::lock_guard lock(printed_mutex);
    if (!printed.empty()) {
        (void)std::fputs(printed.c_str(), stdout);
        printed.clear();
    }
}

Driver& driver() {
    static Driver& state = *new Driver;
    return state;
}

} // namespace standin
