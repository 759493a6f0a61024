// Pinned memory is a run of chunks of the window, which this process and its worker both map.
// Registered memory stays where it is, out of the GPU's reach, and is copied as pageable memory is.

#include "guestlib/driver/pinned_memory.hpp"

#include "guestlib/common/notice.hpp"
#include "guestlib/driver/addresses.hpp"
#include "guestlib/driver/capture.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/own_calls.hpp"
#include "guestlib/driver/twins.hpp"

#include <sys/mman.h>

#include <map>
#include <set>
#include <vector>

namespace gpuvm::guestlib::driver {
namespace {

using channel::chunk_bytes;

constexpr Word pinned_alignment = 512;
constexpr unsigned mapped_flag = 2;
constexpr const char* registered_reason =
    "the GPU cannot reach a guest's ordinary memory; allocate the buffer with cudaHostAlloc or cudaMallocHost";

struct HostMemory {
    /// Chunks that the worker has pinned with one call. Small allocations share a block of one chunk.
    struct Block {
        Word bytes;
        Word context;
        Word used_bytes;
    };

    std::mutex mutex;
    std::map<Word, Block> blocks;
    std::map<Word, HostRange> ranges;
    /// The ranges that were freed during a stream capture, which a wait for their work would have spoiled.
    std::set<Word> freed_in_capture;

    [[nodiscard]] const HostRange* range_with(Word address) const {
        const auto after = ranges.upper_bound(address);
        const HostRange* before = after != ranges.begin() ? &std::prev(after)->second : nullptr;
        return before != nullptr && address - before->start < before->bytes ? before : nullptr;
    }

    /// Returns the first gap with that size in a block, or 0.
    [[nodiscard]] Word gap_in(Word block, Word bytes) const {
        const Word end = block + blocks.at(block).bytes;
        Word start = block;
        for (auto next = ranges.lower_bound(block); next != ranges.end() && next->first < std::min(start + bytes, end);
             ++next) {
            start = next->first + channel::round_up(next->second.bytes, pinned_alignment);
        }
        return start + bytes <= end ? start : 0;
    }
};

const ShareDevice& share_device() {
    return process.connection.load()->device();
}

std::span<std::atomic<std::uint8_t>> chunk_owners() {
    channel::Header& header = share_device().header();
    return std::span(header.chunk_owners)
        .first(std::min(header.window_bytes / chunk_bytes, header.chunk_owners.size()));
}

/// Returns the relay's answer. A GPU on this host needs no twins.
std::size_t ask_for_twins(channel::TwinRequest::Kind kind, std::size_t first_chunk, std::size_t count) {
    const channel::TwinRequest request{kind, static_cast<std::uint32_t>(first_chunk),
                                       static_cast<std::uint32_t>(count)};
    return is_streamed() ? process.connection.load()->ask_relay(request) : channel::twins_granted;
}

/// Takes the first run of that many free chunks, and returns its address, or 0.
Word take_chunks(std::size_t count) {
    const auto owners = chunk_owners();
    const auto own_mark = static_cast<std::uint8_t>(process.connection.load()->seat_number() + 1);
    std::size_t start = channel::first_pinned_chunk;
    for (std::size_t at = start; start + count <= owners.size(); ++at) {
        if (at == start + count) {
            const std::size_t answer = ask_for_twins(channel::TwinRequest::Kind::claim, start, count);
            if (answer == channel::twins_granted) {
                return share_device().window() + start * chunk_bytes;
            }
            std::ranges::fill(owners.subspan(start, count), 0);
            start = std::max(answer, start + 1);
            at = start - 1;
        } else if (std::uint8_t nobody = 0; !owners[at].compare_exchange_strong(nobody, own_mark)) {
            std::ranges::fill(owners.subspan(start, at - start), 0);
            start = at + 1;
        }
    }
    return 0;
}

void give_chunks_back(Word address, Word bytes) {
    (void)mmap(from_word<void*>(address), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
               0);
    const std::size_t first = (address - share_device().window()) / chunk_bytes;
    ask_for_twins(channel::TwinRequest::Kind::release, first, bytes / chunk_bytes);
    std::ranges::fill(chunk_owners().subspan(first, bytes / chunk_bytes), 0);
}

Word pin_block(Word bytes) {
    const Word address = take_chunks(bytes / chunk_bytes);
    if (address == 0) {
        return 0;
    }
    const bool is_mapped = share_device().map(address - share_device().window(), bytes);
    const Result result = is_mapped ? remote(Call::gpuvmPin, for_worker(address), bytes) : cuda::out_of_memory;
    if (result != cuda::success) {
        give_chunks_back(address, bytes);
        check(result == cuda::out_of_memory ? cuda::success : result);
    }
    return result == cuda::success ? address : 0;
}

/// The worker zeroes the chunks. If it has gone, they stay with this seat until the service zeroes them.
void unpin_block(Word address, Word bytes) {
    check(remote(Call::gpuvmUnpin, for_worker(address)));
    give_chunks_back(address, bytes);
}

std::optional<HostRange> range_starting_at(Word address, Place place) {
    const auto range = find_host_range(address);
    return range && range->start == address && place_of(address) == place ? range : std::nullopt;
}

void free_range(const HostRange& range) {
    const ContextScope scope(range.context);
    check(remote(Call::cuCtxSynchronize)); // As natively, the work that uses the memory ends first.
    synchronize_other_devices(range.context);
    auto& memory = immortal<HostMemory>();
    std::unique_lock lock(memory.mutex);
    check(memory.ranges.erase(range.start) == 1 ? cuda::success : cuda::invalid_value);
    const auto block = std::prev(memory.blocks.upper_bound(range.start));
    block->second.used_bytes -= channel::round_up(range.bytes, pinned_alignment);
    if (block->second.used_bytes == 0) {
        const auto unused = memory.blocks.extract(block);
        lock.unlock();
        unpin_block(unused.key(), unused.mapped().bytes);
    }
}

void finish_frees() {
    auto& memory = immortal<HostMemory>();
    for (std::unique_lock lock(memory.mutex); process.captures == 0 && !memory.freed_in_capture.empty(); lock.lock()) {
        const HostRange range =
            memory.ranges.at(memory.freed_in_capture.extract(memory.freed_in_capture.begin()).value());
        lock.unlock();
        free_range(range);
    }
}

} // namespace

void protect_pinned_memory() {
    const std::size_t chunks = chunk_owners().size() - channel::first_pinned_chunk;
    mprotect(share_device().in_window(channel::first_pinned_chunk * chunk_bytes), chunks * chunk_bytes, PROT_READ);
}

Word allocate_pinned(Word bytes, unsigned flags) {
    check(current_context() != 0 ? cuda::success : cuda::invalid_context);
    if (bytes > channel::max_window_bytes) {
        return 0;
    }
    auto& memory = immortal<HostMemory>();
    const Word taken = channel::round_up(bytes, pinned_alignment);
    std::unique_lock lock(memory.mutex);
    for (auto& [start, block] : memory.blocks) {
        const bool may_fit =
            block.bytes == chunk_bytes && block.context == current_context() && block.used_bytes + taken <= block.bytes;
        if (const Word address = may_fit ? memory.gap_in(start, taken) : 0; address != 0) {
            block.used_bytes += taken;
            memory.ranges[address] = {address, bytes, flags, current_context()};
            return address;
        }
    }
    lock.unlock();
    const Word block_bytes = channel::round_up(bytes, chunk_bytes);
    const Word address = pin_block(block_bytes);
    if (address != 0) {
        lock.lock();
        memory.blocks[address] = {block_bytes, current_context(), taken};
        memory.ranges[address] = {address, bytes, flags, current_context()};
    }
    return address;
}

void free_pinned_memory_of(Word context) {
    auto& memory = immortal<HostMemory>();
    std::vector<std::pair<Word, Word>> blocks;
    {
        const std::lock_guard lock(memory.mutex);
        std::erase_if(memory.ranges, [&](const auto& entry) { return entry.second.context == context; });
        std::erase_if(memory.freed_in_capture, [&](Word address) { return !memory.ranges.contains(address); });
        std::erase_if(memory.blocks, [&](const auto& entry) {
            return entry.second.context == context && blocks.emplace_back(entry.first, entry.second.bytes).first != 0;
        });
    }
    for (const auto& [address, bytes] : blocks) {
        unpin_block(address, bytes);
    }
}

std::optional<HostRange> find_host_range(Word address) {
    auto& memory = immortal<HostMemory>();
    const std::lock_guard lock(memory.mutex);
    const HostRange* range = memory.range_with(address);
    return range != nullptr ? std::optional(*range) : std::nullopt;
}

Result own::cuMemHostAlloc(Word* address, Word bytes, unsigned flags) {
    constexpr unsigned all_flags = 7;
    check(flags <= all_flags ? cuda::success : cuda::invalid_value);
    forbid_during_capture();
    finish_frees();
    required(address) = bytes != 0 ? allocate_pinned(bytes, flags) : 0;
    if (static std::atomic<bool> has_said = false; bytes != 0 && *address == 0 && !has_said.exchange(true)) {
        notice(
            "this guest's share has no more room for pinned memory; raise it with 'gpuvm share --pinned' on the host");
    }
    return bytes != 0 && *address == 0 ? cuda::out_of_memory : cuda::success;
}

Result own::cuMemAllocHost_v2(Word* address, Word bytes) {
    return cuMemHostAlloc(address, bytes, 0);
}

Result own::cuMemFreeHost(Word address) {
    const auto range = range_starting_at(address, Place::pinned);
    if (!range) {
        return address == 0 ? cuda::success : cuda::invalid_value;
    }
    forbid_during_capture();
    auto& memory = immortal<HostMemory>();
    std::unique_lock lock(memory.mutex);
    check(!memory.freed_in_capture.contains(address) ? cuda::success : cuda::invalid_value);
    if (process.captures != 0) {
        memory.freed_in_capture.insert(address);
        return cuda::success;
    }
    lock.unlock();
    finish_frees();
    free_range(*range);
    return cuda::success;
}

Result own::cuMemHostGetDevicePointer_v2(Word* on_device, Word address, unsigned flags) {
    check(flags == 0 && find_host_range(address) ? cuda::success : cuda::invalid_value);
    if (is_streamed()) {
        refuse_across_hosts("a device pointer to host memory");
    }
    if (place_of(address) != Place::pinned) {
        refuse("a device pointer to registered memory", registered_reason);
    }
    required(on_device) = address;
    return cuda::success;
}

Result own::cuMemHostGetFlags(unsigned* flags, Word address) {
    const auto range = find_host_range(address);
    if (!range) {
        return cuda::invalid_value;
    }
    required(flags) = range->flags | (place_of(address) == Place::pinned && !is_streamed() ? mapped_flag : 0);
    return cuda::success;
}

Result own::cuMemHostRegister_v2(Word address, Word bytes, unsigned flags) {
    constexpr unsigned io_memory_flag = 4;
    check(current_context() != 0 ? cuda::success : cuda::invalid_context);
    check(address != 0 && bytes != 0 && place_of(address) == Place::pageable ? cuda::success : cuda::invalid_value);
    if ((flags & (mapped_flag | io_memory_flag)) != 0) {
        if (is_streamed()) {
            refuse_across_hosts("registering memory as mapped");
        }
        refuse("registering memory as mapped", registered_reason);
    }
    auto& memory = immortal<HostMemory>();
    const std::lock_guard lock(memory.mutex);
    if (memory.range_with(address) != nullptr ||
        memory.ranges.lower_bound(address) != memory.ranges.lower_bound(address + bytes)) {
        return cuda::host_memory_already_registered;
    }
    memory.ranges[address] = {address, bytes, flags, current_context()};
    return cuda::success;
}

Result own::cuMemHostUnregister(Word address) {
    if (!range_starting_at(address, Place::pageable)) {
        return find_host_range(address) ? cuda::invalid_value : cuda::host_memory_not_registered;
    }
    auto& memory = immortal<HostMemory>();
    const std::lock_guard lock(memory.mutex);
    memory.ranges.erase(address);
    return cuda::success;
}

} // namespace gpuvm::guestlib::driver
