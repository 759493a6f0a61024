#pragma once

#include "gpuvm/channel/layout.hpp"

#include <optional>

/// What a guest process does differently if its cards are on another host.
///
/// Each host then has a file for the share. A relay on the guest's host copies the ring and the mailboxes to and from
/// a seat of the far file. Each pinned chunk has a twin at the same offset of the far file, and the GPU reaches only
/// the twin. So the process queues a Transfer before each copy from pinned memory, and after each copy to it.
namespace gpuvm::channel {

/// The process maps its window here. The GPU has nothing at these addresses, so a kernel that gets a pointer to pinned
/// memory faults, and never uses a twin that is out of date.
inline constexpr std::uintptr_t streamed_window_address = window_address + max_window_bytes;

enum class Direction : bool { to_gpu, from_gpu };

/// Copies a range of pinned memory to or from its twin. It travels as the number of a host function, which the relay
/// runs in place of the process. So it happens in the order of its stream, and before any later wait returns.
struct Transfer {
    static constexpr unsigned length_bits = 22;
    static constexpr std::uint64_t max_bytes = std::uint64_t{1} << length_bits;
    /// The two highest bits of a number. The numbers of a program's host functions count up from 1.
    static constexpr std::uint64_t transfer_bit = std::uint64_t{1} << 63U;
    static constexpr std::uint64_t from_gpu_bit = transfer_bit >> 1U;
    static_assert(max_window_bytes * max_bytes <= from_gpu_bit);

    Direction direction;
    /// Where the range starts in the window.
    std::uint64_t offset;
    /// From 1 to `max_bytes`.
    std::uint64_t bytes;

    [[nodiscard]] constexpr std::uint64_t number() const {
        return transfer_bit | (direction == Direction::from_gpu ? from_gpu_bit : 0) | offset << length_bits |
               (bytes - 1);
    }

    /// Returns nothing for the number of an ordinary host function.
    [[nodiscard]] static constexpr std::optional<Transfer> of(std::uint64_t number) {
        if ((number & transfer_bit) == 0) {
            return std::nullopt;
        }
        return Transfer{(number & from_gpu_bit) != 0 ? Direction::from_gpu : Direction::to_gpu,
                        (number >> length_bits) % max_window_bytes, number % max_bytes + 1};
    }
};

/// Asks for the twins of a run of chunks, or gives them back. A twin can still belong to a process that has ended, if
/// the other host has not yet heard of that.
struct TwinRequest {
    enum class Kind : std::uint32_t { claim, release };

    Kind kind;
    std::uint32_t first_chunk;
    std::uint32_t chunk_count;
};

/// The answer to a request that has succeeded. Any other answer is the first chunk at which a claim may succeed.
inline constexpr std::uint32_t twins_granted = 0;

/// Carries one TwinRequest at a time.
struct alignas(64) TwinDesk {
    /// The process sets this when it has written the request, and the relay clears it when it has written the answer.
    std::atomic<std::uint32_t> is_asked;
    TwinRequest request;
    std::uint32_t answer;
};

struct StreamedSlot {
    Slot slot;
    TwinDesk desk;
};
static_assert(sizeof(StreamedSlot) <= slot_bytes);

} // namespace gpuvm::channel
