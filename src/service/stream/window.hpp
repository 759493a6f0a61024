#pragma once

#include "service/memory_file.hpp"
#include "service/stream/wire.hpp"

/// What the two ends of a guest process's connection have in common.
namespace gpuvm::service::stream {

/// Ends a connection, with what the guest process gets to hear.
struct Ending {
    Farewell farewell;
};

/// The farewell for a guest process whose shared memory holds something that gpuvm's libraries never write.
[[nodiscard]] Ending overwritten_memory();

/// The whole window of a share's file. Others can write every byte of it at any time.
class Window {
public:
    /// Throws `system-error`.
    Window(int fd, std::size_t bytes) : bytes_(bytes), mapping_(fd, channel::window_offset, bytes) {}

    [[nodiscard]] channel::Header& header() const { return mapping_.as<channel::Header>(); }
    [[nodiscard]] channel::StreamedSlot& slot(std::size_t number) const;
    [[nodiscard]] std::size_t chunk_count() const { return bytes_ / channel::chunk_bytes; }

    /// Returns a range of the chunks for pinned memory. Throws Ending if it lies elsewhere, or is empty.
    [[nodiscard]] std::span<std::byte> pinned(std::uint64_t offset, std::uint64_t bytes) const;
    /// Queues the range of a transfer as frames of pinned data. Throws as `pinned` does.
    void send_range(Wire& wire, const channel::Transfer& transfer) const;

private:
    std::size_t bytes_;
    Mapping mapping_;
};

/// Reads a value that another process may be changing. The compiler cannot read it again after it has been checked.
template <typename T>
[[nodiscard]] T read_once(T& shared) {
    return std::atomic_ref(shared).load(std::memory_order_relaxed);
}

[[nodiscard]] UsedBytes read_used_bytes(const channel::CardBytes& shared);

/// Leaves this process with nothing but its descriptors and its mappings: it gets a user of its own, and no network.
/// It must be root's, and have one thread. Throws `system-error`.
void give_up_root(const std::string& uuid);
/// Forbids each system call that `pump` does not need. Throws `system-error`.
void allow_only_pumping();

} // namespace gpuvm::service::stream
