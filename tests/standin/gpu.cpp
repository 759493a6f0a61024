#include "gpu.hpp"

namespace standin {

void Gpu::enqueue(std::function<void()> work, double seconds) {
    clock_ += seconds;
    const std::lock_guard lock(mutex_);
    stream_.push_back(std::move(work));
    changed_.notify_all();
}

void Gpu::drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stream_.empty(); });
}

void Gpu::serve() {
    std::unique_lock lock(mutex_);
    while (true) {
        changed_.wait(lock, [this] { return !stream_.empty(); });
        const auto work = stream_.front();
        lock.unlock();
        work();
        lock.lock();
        stream_.pop_front();
        changed_.notify_all();
    }
}

char* Gpu::allocate(std::size_t bytes) {
    if (bytes == 0 || bytes > free_bytes()) {
        return nullptr;
    }
    std::vector<char> memory(bytes, '\x5a');
    char* pointer = memory.data();
    allocations_[pointer] = std::move(memory);
    return pointer;
}

std::size_t Gpu::free_bytes() const {
    std::size_t free = memory_bytes;
    for (const auto& [pointer, memory] : allocations_) {
        free -= memory.size();
    }
    return free;
}

std::size_t Gpu::room_at(const char* pointer) const {
    auto found = allocations_.upper_bound(pointer);
    if (found == allocations_.begin()) {
        return 0;
    }
    --found;
    const char* end = found->first + found->second.size();
    return pointer < end ? static_cast<std::size_t>(end - pointer) : 0;
}

char* Gpu::dead_end(const char* pointer, std::size_t bytes) {
    drain();
    std::vector<char>& memory = dead_ends_[pointer];
    memory.resize(bytes);
    return memory.data();
}

} // namespace standin
