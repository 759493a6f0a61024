#include "memory.hpp"

#include "settings.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace standin {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t stuck_bit_offset = std::size_t{11} << 19U;
constexpr std::size_t alias_offset = std::size_t{5} << 20U;
constexpr std::size_t stuck_byte_offset = 4096;

char* map_whole(int file) {
    if (ftruncate(file, memory_bytes) != 0) {
        std::abort();
    }
    return static_cast<char*>(mmap(nullptr, memory_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

} // namespace

Memory::Memory(int gpu)
    : file_(memfd_create("stand-in", MFD_CLOEXEC)), base_(map_whole(file_)),
      largest_(has_fault("fragmented", gpu) ? std::size_t{2} << 20U : memory_bytes),
      stuck_bit_(has_fault("stuck-bit", gpu)), stuck_byte_(has_fault("stuck-byte", gpu)) {
    if (has_fault("alias", gpu)) {
        (void)mmap(base_ + stuck_bit_offset, static_cast<std::size_t>(getpagesize()), PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED, file_, alias_offset);
    }
}

char* Memory::allocate(std::size_t bytes) {
    std::size_t start = 0;
    for (const auto& [pointer, size] : allocations_) {
        if (offset_of(pointer) - start >= bytes) {
            break;
        }
        start = (offset_of(pointer) + size + alignment - 1) / alignment * alignment;
    }
    if (bytes == 0 || bytes > largest_ || start + bytes > memory_bytes) {
        return nullptr;
    }
    allocations_[base_ + start] = bytes;
    return static_cast<char*>(std::memset(base_ + start, 0x5a, bytes));
}

std::size_t Memory::free_bytes() const {
    std::size_t free = memory_bytes;
    for (const auto& [pointer, size] : allocations_) {
        free -= size;
    }
    return free;
}

std::size_t Memory::room_at(const char* pointer) const {
    auto found = allocations_.upper_bound(pointer);
    if (found == allocations_.begin()) {
        return 0;
    }
    --found;
    const char* end = found->first + found->second;
    return pointer < end ? static_cast<std::size_t>(end - pointer) : 0;
}

void Memory::apply_stuck_bits() const {
    if (stuck_bit_) {
        base_[stuck_bit_offset] |= 1 << 5;
    }
    if (stuck_byte_) {
        base_[stuck_byte_offset + 3] = 0;
    }
}

char* Memory::lost_write_target(const char* pointer) {
    lost_writes_.resize(memory_bytes);
    return lost_writes_.data() + offset_of(pointer);
}

} // namespace standin
