#pragma once

#include "gpuvm/channel/layout.hpp"
#include "gpuvm/channel/life_mark.hpp"
#include "gpuvm/sharing/service_status.hpp"
#include "service/system.hpp"

#include <bitset>
#include <future>

/// The file that a guest shares with the host, as the service sees it.
namespace gpuvm::service {

/// The CUDA errors with which a seat can end.
enum class FarewellResult : std::int32_t { out_of_memory = 2, devices_unavailable = 46, unknown = 999 };

struct Farewell {
    FarewellResult result;
    /// One line with the cause and the fix.
    std::string text;
};

using SeatSet = std::bitset<channel::slot_count>;

/// Mounts a tmpfs on the folder of the files, unless something is mounted there. Also lets this process survive a file
/// that QEMU's user has truncated. Throws `system-error`.
void prepare_memory_folder(const Path& folder);

/// Returns the card as a guest sees it.
[[nodiscard]] channel::Card header_form(const sharing::HostCard& card);

/// Whether a share's cards are on this host, or on another.
enum class Reach : bool { local, streamed };

class MemoryFile {
public:
    /// Opens or creates the file. A file that is there keeps its contents, and its size until the next `begin_reset`.
    /// The seats that an earlier service has left are ended. Throws `system-error`.
    MemoryFile(Path path, std::uint64_t bytes, Reach reach = Reach::local);

    [[nodiscard]] int fd() const { return file_.get(); }
    [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
    [[nodiscard]] channel::Header& header() const { return mapping_.as<channel::Header>(); }
    [[nodiscard]] const Path& path() const { return path_; }

    /// Writes the cards and the limit to the header, and takes the service mark.
    void publish(const std::vector<channel::Card>& cards, std::uint64_t limit_bytes);
    [[nodiscard]] const std::vector<channel::Card>& cards() const { return cards_; }
    /// Puts back the file's size and the service's part of the header, if the other side has damaged them.
    void mend();
    /// Ends a seat whose process is alive, unless it has ended already.
    void end_seat(std::size_t slot, const Farewell& farewell) const;

    /// Returns whether any seat or page has been used since the last reset.
    [[nodiscard]] bool is_used() const;
    /// Returns whether nobody but the service and its workers has the file open or mapped.
    [[nodiscard]] bool is_abandoned() const;
    /// Returns the taken seats whose boot ID is not that of this seat. They are from before a reset of the guest.
    [[nodiscard]] SeatSet seats_of_other_boots(const channel::Seat& seat) const;

    /// Freeing many pages takes long, so these two work in another thread. Call neither while `is_clearing`.
    /// Zeroes the seats, their slots and their pinned chunks.
    void begin_clearing(SeatSet seats);
    /// If the file is abandoned, empties it and gives it a new size. Whoever opens it meanwhile waits.
    void begin_reset(std::uint64_t bytes);
    [[nodiscard]] bool is_clearing() const { return clearing_.valid(); }
    [[nodiscard]] bool is_clearing(std::size_t slot) const { return is_clearing() && clearing_seats_[slot]; }
    /// Finishes either of them if its thread is done. Returns the seats that are free again.
    SeatSet finish_clearing();

private:
    void write_header();
    void clear_seats(SeatSet seats) const;

    Path path_;
    std::uint64_t bytes_;
    Fd file_;
    Mapping mapping_;
    unsigned seen_bus_errors_ = 0;
    Reach reach_;
    std::vector<channel::Card> cards_;
    std::optional<std::uint64_t> limit_bytes_;
    std::unique_ptr<channel::LifeMark> mark_;
    /// What the mark's word holds. A guest that is restored brings an older word back.
    std::uint32_t mark_word_ = 0;
    /// The blocks that the file had when it was last empty.
    std::optional<std::int64_t> empty_blocks_;
    SeatSet clearing_seats_;
    /// This has a value during a reset, and the service then holds a lease on the file.
    std::optional<std::uint64_t> reset_bytes_;
    std::future<void> clearing_;
};

} // namespace gpuvm::service
