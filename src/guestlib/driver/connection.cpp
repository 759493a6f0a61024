#include "guestlib/driver/connection.hpp"

#include "gpuvm/channel/backoff.hpp"
#include "guestlib/common/notice.hpp"
#include "guestlib/driver/host_functions.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>

namespace gpuvm::guestlib::driver {
namespace {

using namespace std::chrono_literals;
using channel::LifeMark;

/// CUDA spins while it waits for the GPU, and so does this library for as long as a training step takes.
constexpr channel::Pace caller_pace{20ms, 256, 1ms};
constexpr channel::Pace starting_pace{0ms, 8, 5ms};

[[noreturn]] void fail_to_connect(Result result, const std::string& line) {
    notice(line);
    throw Failure{result};
}

decltype(channel::Seat::boot_id) read_boot_id() {
    decltype(channel::Seat::boot_id) id{};
    const int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    const bool has_read = read(fd, id.data(), id.size()) == std::ssize(id);
    close(fd);
    if (!has_read) {
        fail_to_connect(cuda::operating_system, "could not read /proc/sys/kernel/random/boot_id; mount /proc");
    }
    return id;
}

} // namespace

Connection::Connection(const ShareDevice& device, const channel::CardList& cards) : device_(device) {
    device_.place_window();
    const std::size_t window_bytes = device.header().window_bytes;
    std::byte* window = device_.in_window(0);
    if (mmap(window, window_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != window) {
        fail_to_connect(cuda::out_of_memory, "could not reserve the addresses of the share's pinned memory; raise "
                                             "this process's limit on virtual memory (ulimit -v)");
    }
    take_seat();
    seat_->cards = cards;
    const std::size_t offset = channel::slot_offset(seat_number());
    // A child does not inherit the slot, since it goes to another process when this one ends.
    if (!device_.map(offset, channel::slot_bytes) ||
        madvise(device_.in_window(offset), channel::slot_bytes, MADV_DONTFORK) != 0) {
        fail_to_connect(cuda::operating_system, std::string("could not map the share: ") + std::strerror(errno));
    }
    slot_ = reinterpret_cast<channel::Slot*>(device_.in_window(offset));
    auto state = channel::SeatState::free;
    seat_->state.compare_exchange_strong(state, channel::SeatState::asking);
    for (channel::Backoff backoff(starting_pace); seat_->state == channel::SeatState::asking && is_alive();
         backoff.pause()) {
        if (backoff.waited() > 60s) {
            fail_to_connect(cuda::device_unavailable, "the host's service has not answered for a minute; on the host, "
                                                      "run: gpuvm doctor");
        }
    }
}

void Connection::take_seat() {
    const auto boot_id = read_boot_id();
    for (channel::Backoff backoff(starting_pace); backoff.waited() < 30s; backoff.pause()) {
        bool will_be_free = false;
        for (channel::Seat& seat : device_.header().seats) {
            if (seat.client_mark == 0 && (mark_ = LifeMark::take(seat.client_mark)) != nullptr) {
                seat_ = &seat;
                mark_word_ = seat.client_mark;
                seat.pid = static_cast<std::uint32_t>(getpid());
                seat.boot_id = boot_id;
                return;
            }
            // The processes from before a reset of the guest have had no end that marks their seats.
            std::uint32_t mark = seat.client_mark;
            if (mark != 0 && seat.state == channel::SeatState::serving && seat.boot_id != boot_id) {
                seat.client_mark.compare_exchange_strong(mark, FUTEX_OWNER_DIED);
            }
            will_be_free = will_be_free || LifeMark::state_of(seat.client_mark) != LifeMark::State::alive;
        }
        if (!will_be_free) {
            break;
        }
    }
    fail_to_connect(cuda::device_unavailable,
                    "at most " + std::to_string(channel::slot_count) +
                        " processes of a guest can use its shared GPU at a time; end one of them");
}

void Connection::send(channel::MessageHeader header, std::span<const Bytes> pieces) {
    Word bytes = sizeof header;
    for (const Bytes& piece : pieces) {
        bytes += channel::padded(piece.size);
    }
    if (bytes > channel::max_message_bytes) {
        notice("a call to a shared GPU, such as the load of a module, can carry at most " +
               std::to_string(channel::max_message_bytes >> 20U) + " MiB");
        throw Failure{cuda::invalid_value};
    }
    if (!is_alive()) {
        fail_as_ended();
    }
    header.bytes = static_cast<std::uint32_t>(channel::round_up(bytes, channel::message_alignment));
    const std::lock_guard lock(ring_mutex_);
    write({&header, sizeof header});
    for (const Bytes& piece : pieces) {
        write(piece);
        write({nullptr, channel::padded(piece.size) - piece.size});
    }
    write({nullptr, header.bytes - bytes});
    seat_->written.store(written_, std::memory_order_release);
}

/// Null data stands for padding.
void Connection::write(Bytes bytes) {
    for (std::size_t done = 0; done < bytes.size;) {
        if (written_ - read_ == channel::ring_bytes) {
            seat_->written.store(written_, std::memory_order_release);
            // Room for one message only would make both sides pass the counters' cache lines to and fro at each call.
            wait_until([&] {
                read_ = slot_->read.load(std::memory_order_acquire);
                return written_ - read_ <= channel::ring_bytes * 3 / 4;
            });
        }
        const std::size_t offset = written_ % channel::ring_bytes;
        const std::size_t part =
            std::min({bytes.size - done, channel::ring_bytes - offset, channel::ring_bytes - (written_ - read_)});
        if (bytes.data != nullptr) {
            std::memcpy(&slot_->ring[offset], static_cast<const std::byte*>(bytes.data) + done, part);
        }
        done += part;
        written_ += part;
    }
}

Connection::Reply Connection::exchange(channel::MessageHeader header, std::span<const Bytes> pieces,
                                       std::span<const Target> targets, channel::Way way) {
    struct Lease {
        std::atomic<Word>& taken;
        std::uint32_t mailbox;
        ~Lease() { taken.fetch_and(~(Word{1} << mailbox), std::memory_order_release); }
    };
    const Lease lease{taken_mailboxes_, take_mailbox(way)};
    header.mailbox = lease.mailbox;
    send(header, pieces);
    const Reply reply = receive(slot_->mailboxes.at(lease.mailbox), targets);
    constexpr Result illegal_address = 700;
    if (reply.result == illegal_address && device_.is_streamed()) {
        notice_unsupported("a kernel's access to pinned memory",
                           "the GPU is on another host; if that is the cause of this illegal access, copy the data to "
                           "device memory first");
    }
    return reply;
}

std::uint32_t Connection::ask_relay(const channel::TwinRequest& request) {
    channel::TwinDesk& desk = reinterpret_cast<channel::StreamedSlot*>(slot_)->desk;
    const std::lock_guard lock(desk_mutex_);
    desk.request = request;
    desk.is_asked.store(1, std::memory_order_release);
    wait_until([&] { return desk.is_asked.load(std::memory_order_acquire) == 0; });
    return desk.answer;
}

/// Threads that wait for the GPU leave some mailboxes to others, since one of those may be about to end their wait.
std::uint32_t Connection::take_mailbox(channel::Way way) {
    const std::size_t usable = channel::mailbox_count - (way == channel::Way::sync ? 8 : 0);
    std::uint32_t mailbox = 0;
    wait_until([&] {
        mailbox = static_cast<std::uint32_t>(std::countr_one(taken_mailboxes_.load(std::memory_order_relaxed)));
        const Word bit = mailbox < usable ? Word{1} << mailbox : 0;
        return bit != 0 && (taken_mailboxes_.fetch_or(bit, std::memory_order_acquire) & bit) == 0;
    });
    return mailbox;
}

Connection::Reply Connection::receive(channel::Mailbox& mailbox, std::span<const Target> targets) {
    for (std::size_t part_start = 0;; part_start += mailbox.data.size()) {
        wait_until([&] { return mailbox.is_full.load(std::memory_order_acquire) != 0; });
        const Reply reply{mailbox.result, mailbox.has_output != 0};
        const std::size_t bytes_left = mailbox.bytes_left;
        const std::size_t part_end = part_start + std::min(bytes_left, mailbox.data.size());
        std::size_t start = 0;
        for (const Target& target : targets) {
            const std::size_t from = std::max(start, part_start);
            const std::size_t to = std::min(start + target.size, part_end);
            if (from < to && (reply.result == cuda::success || target.also_after_failure)) {
                std::memcpy(static_cast<std::byte*>(target.data) + (from - start), &mailbox.data[from - part_start],
                            to - from);
            }
            start += channel::padded(target.size);
        }
        mailbox.is_full.store(0, std::memory_order_release);
        if (bytes_left <= mailbox.data.size()) {
            return reply;
        }
    }
}

template <typename Condition>
void Connection::wait_until(Condition is_met) {
    for (channel::Backoff backoff(caller_pace); !is_met(); backoff.pause()) {
        if (!is_alive()) {
            fail_as_ended();
        }
        if (slot_->callbacks_posted.load(std::memory_order_relaxed) !=
            slot_->callbacks_done.load(std::memory_order_relaxed)) {
            expect_host_function();
        }
    }
}

void Connection::fail_as_ended() {
    const bool has_farewell =
        has_seat() && seat_->state == channel::SeatState::ended && seat_->farewell_result != cuda::success;
    std::string_view line =
        "the host's service has stopped, and this process has lost its GPU; on the host, run: gpuvm doctor";
    if (has_farewell) {
        line = {seat_->farewell.data(), strnlen(seat_->farewell.data(), seat_->farewell.size())};
    } else if (!has_seat()) {
        line =
            "this process has lost its GPU to one with another boot ID, as in a container of systemd-nspawn; use the "
            "share either in that container or outside it";
    }
    if (!has_said_farewell_.exchange(true)) {
        notice(line);
    }
    throw Failure{has_farewell ? seat_->farewell_result : cuda::device_unavailable};
}

} // namespace gpuvm::guestlib::driver
