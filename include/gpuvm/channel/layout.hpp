#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

/// The memory that one guest shares with the host. It is the guest's only channel, and so also its identity.
///
/// The host keeps it in a file, which the guest gets as an NVDIMM. After the file's first chunk comes the
/// *window*: a Header, then a Slot for each guest process, and then the chunks for pinned memory. The guest can write
/// every byte at any time. So the host keeps its own copy of each value that it relies on, and checks what it reads.
namespace gpuvm::channel {

/// The guest's kernel maps a DAX device in pieces of this size.
inline constexpr std::size_t chunk_bytes = std::size_t{2} << 20U;
/// Where the window starts in the file. The guest's kernel keeps the settings of its DAX device before that.
inline constexpr std::size_t window_offset = chunk_bytes;
/// A guest process and its worker both map the window here, so that a kernel can hold pointers to pinned memory.
inline constexpr std::uintptr_t window_address = std::uintptr_t{0x2000} << 32U;
inline constexpr std::size_t max_window_bytes = std::size_t{1} << 40U;

/// The device that a guest process opens, and the variable that names another device, or the host's file itself.
inline constexpr const char* default_device = "/dev/gpuvm-share";
inline constexpr const char* device_variable = "GPUVM_SHARE_DEVICE";

inline constexpr std::string_view magic = "gpuvm-share-mem\n";
/// The version of this layout. A guest's libraries refuse any other version.
inline constexpr std::uint32_t layout_version = 1;

/// How many processes of one guest can use CUDA at a time.
inline constexpr std::size_t slot_count = 32;
inline constexpr std::size_t slot_bytes = 2 * chunk_bytes;
inline constexpr std::size_t first_pinned_chunk = 1 + slot_count * slot_bytes / chunk_bytes;

[[nodiscard]] constexpr std::size_t slot_offset(std::size_t slot) {
    return chunk_bytes + slot * slot_bytes;
}

/// Returns an address in the window.
[[nodiscard]] inline std::byte* in_window(std::size_t offset) {
    return reinterpret_cast<std::byte*>(window_address + offset); // NOLINT(performance-no-int-to-ptr)
}

/// How many cards a share can have.
inline constexpr std::size_t max_cards = 8;

/// Some of a share's cards by their indexes in the header, in the order of one process's ordinals.
struct CardList {
    std::uint8_t count;
    std::array<std::uint8_t, max_cards> cards;

    [[nodiscard]] std::span<const std::uint8_t> indexes() const {
        return {cards.data(), std::min<std::size_t>(count, max_cards)};
    }
};

/// An amount of device memory for each of a share's cards.
using CardBytes = std::array<std::atomic<std::uint64_t>, max_cards>;

enum class SeatState : std::uint32_t {
    /// The slot is all zeros. A process takes the seat by setting its `client_mark`.
    free,
    /// The process has filled in the seat, and waits for a worker.
    asking,
    /// The service has started a worker.
    serving,
    /// The worker is gone or was refused, and `farewell` says why. The seat stays so until the process ends.
    ended,
};

/// What the service and a guest process tell each other about one slot.
///
/// When the `client_mark` shows that the process has died, the service ends the worker and waits for it. It then
/// zeroes the slot and the seat's pinned chunks, and clears their owners and the seat. It clears the mark last.
struct alignas(64) Seat {
    /// A LifeMark that the guest process holds.
    std::atomic<std::uint32_t> client_mark;
    std::atomic<SeatState> state;
    /// The process's id in the guest, for the guest's NVML.
    std::uint32_t pid;
    /// The guest kernel's boot_id. A reset of the guest leaves marks that look alive, so a seat that asks with a new
    /// boot_id makes the service treat the seats with any other as dead.
    std::array<char, 36> boot_id;
    /// The cards that the process wants to see. An empty list means all of them.
    CardList cards;
    /// The device memory that the worker had at the last measurement.
    CardBytes used_bytes;
    /// The CUDA error that every call returns once the seat has ended.
    std::int32_t farewell_result;
    /// One line for the user, with the cause and the fix. It ends with a NUL byte.
    std::array<char, 448> farewell;
    /// How many bytes the process has written to its ring.
    alignas(64) std::atomic<std::uint64_t> written;
};

/// A shared card, as the host's NVML describes it. Each text ends with a NUL byte.
struct Card {
    std::array<char, 96> name;
    /// Such as "GPU-e40aaf7d-…".
    std::array<char, 48> uuid;
    /// The card's address on the host, such as "0000:81:00.0".
    std::array<char, 32> address;
    /// Such as "580.65.06".
    std::array<char, 32> driver_version;
    /// Such as 13000 for CUDA 13.0.
    std::int32_t cuda_version;
    std::int32_t capability_major;
    std::int32_t capability_minor;
    /// Each has the device's ID in its upper half, and the vendor's in the lower.
    std::uint32_t pci_id;
    std::uint32_t pci_subsystem_id;
};

struct Header {
    std::array<char, 16> magic;
    std::uint32_t version;
    /// A LifeMark that the service holds while it serves this share. The rest of the header is valid while it is held.
    std::atomic<std::uint32_t> service_mark;
    std::uint64_t window_bytes;
    /// Not 0 if the cards are on another host. A relay then stands in for each worker.
    std::uint32_t is_streamed;
    std::uint32_t card_count;
    std::array<Card, max_cards> cards;
    /// The limit on each card, and the device memory that all workers had at the last measurement.
    alignas(64) std::atomic<std::uint64_t> limit_bytes;
    CardBytes used_bytes;
    std::array<Seat, slot_count> seats;
    /// For each chunk of the window, 1 + the number of the seat that has pinned it, or 0. A guest's processes divide
    /// the chunks among themselves. A chunk without an owner is all zeros.
    std::array<std::atomic<std::uint8_t>, max_window_bytes / chunk_bytes> chunk_owners;

    [[nodiscard]] std::span<const Card> listed_cards() const {
        return {cards.data(), std::min<std::size_t>(card_count, max_cards)};
    }
};
static_assert(sizeof(Header) <= chunk_bytes);

inline constexpr std::size_t ring_bytes = std::size_t{1} << 19U;
/// How many threads of a process can wait for an answer at a time.
inline constexpr std::size_t mailbox_count = 48;

/// Carries the answer to one call. A long answer comes in several parts.
struct alignas(64) Mailbox {
    /// The worker sets this when it has written a part, and the process clears it when it has read that part.
    std::atomic<std::uint32_t> is_full;
    std::int32_t result;
    /// The length of this part and of all later ones.
    std::uint32_t bytes_left;
    /// Not 0 if the worker has text for the process's standard output or error.
    std::uint32_t has_output;
    std::array<std::byte, std::size_t{1} << 16U> data;
};

/// The memory of one guest process and its worker.
struct Slot {
    /// How many bytes the worker has read from the ring.
    alignas(64) std::atomic<std::uint64_t> read;
    /// The worker names a host function, and counts `callbacks_posted` up. The process runs the function, and counts
    /// `callbacks_done` up.
    alignas(64) std::atomic<std::uint32_t> callbacks_posted;
    std::atomic<std::uint32_t> callbacks_done;
    std::uint64_t callback;
    std::int32_t callback_status;
    /// Text that the process prints first, to the descriptor 1 or 2. A `callback` of 0 carries only text. The process
    /// cannot ask for the text here, since the calls on the ring may be waiting for the host function.
    std::int32_t text_descriptor;
    std::uint32_t text_bytes;
    std::array<char, 16384> text;
    /// The calls of all threads in one order, as a stream of bytes. message.hpp has their format.
    alignas(4096) std::array<std::byte, ring_bytes> ring;
    std::array<Mailbox, mailbox_count> mailboxes;
};
static_assert(sizeof(Slot) <= slot_bytes);

} // namespace gpuvm::channel
