#include "gpu.hpp"

#include <algorithm>

namespace standin {

void Gpu::enqueue(Stream* stream, std::function<void()> work, double seconds) {
    stream_or_default(stream).enqueue(
        [work = std::move(work)] {
            work();
            for (const Gpu& gpu : driver().gpus) {
                gpu.memory.apply_stuck_bits();
            }
        },
        seconds);
}

void Gpu::drain() {
    default_stream.drain();
    for (Stream& stream : streams) {
        stream.drain();
    }
}

Gpu* Driver::owner_of(const char* pointer) {
    const auto found =
        std::find_if(gpus.begin(), gpus.end(), [&](Gpu& gpu) { return gpu.memory.room_at(pointer) != 0; });
    return found != gpus.end() ? &*found : nullptr;
}

Driver& driver() {
    static Driver& state = *new Driver;
    return state;
}

} // namespace standin
