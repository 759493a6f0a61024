#include "guestlib/driver/addresses.hpp"

#include "guestlib/common/notice.hpp"

#include <sys/mman.h>

namespace gpuvm::guestlib::driver {
namespace {

/// Device addresses are claimed in granules of 256 MiB, and never given back.
constexpr unsigned granule_bits = 28;
constexpr Word granule_count = Word{1} << (48 - granule_bits);

std::array<std::atomic<Word>, granule_count / 64> claimed_granules;

bool is_claimed(Word granule) {
    return granule < granule_count &&
           (claimed_granules[granule / 64].load(std::memory_order_acquire) >> (granule % 64) & 1U) != 0;
}

bool reserve_granule(Word granule) {
    void* wanted = from_word<void*>(granule << granule_bits);
    void* mapped = mmap(wanted, Word{1} << granule_bits, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped != wanted) {
        munmap(mapped, Word{1} << granule_bits);
    }
    return mapped == wanted;
}

} // namespace

Place place_of(Word address) {
    const ShareDevice& device = process.connection.load()->device();
    if (address - device.window() < device.header().window_bytes) {
        return Place::pinned;
    }
    return is_claimed(address >> granule_bits) ? Place::device : Place::pageable;
}

Word for_worker(Word address) {
    const ShareDevice& device = process.connection.load()->device();
    const Word offset = address - device.window();
    return offset < device.header().window_bytes ? channel::window_address + offset : address;
}

void claim_device_range(Word address, Word bytes) {
    static std::mutex mutex;
    const Word last = (address + std::max<Word>(bytes, 1) - 1) >> granule_bits;
    for (Word granule = address >> granule_bits; address != 0 && granule <= last; ++granule) {
        if (is_claimed(granule)) {
            continue;
        }
        const std::lock_guard lock(mutex);
        if (!is_claimed(granule) && (granule >= granule_count || !reserve_granule(granule))) {
            notice(
                "the GPU's memory got addresses that this process uses for its own; run the program again, without a "
                "limit on virtual memory (ulimit -v) and without a sanitizer");
            throw Failure{cuda::out_of_memory};
        }
        claimed_granules[granule / 64].fetch_or(Word{1} << (granule % 64), std::memory_order_release);
    }
}

} // namespace gpuvm::guestlib::driver
