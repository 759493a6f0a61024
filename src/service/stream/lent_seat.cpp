#include "service/stream/lent_seat.hpp"

#include "service/stream/window.hpp"

#include <fmt/core.h>

namespace gpuvm::service::stream {
namespace {

using namespace std::chrono_literals;
using channel::LifeMark;

/// The end of a wait for the GPU is late by as little as it is for a guest process.
constexpr channel::Pace lent_seat_pace{2ms, 256, 16ms};

/// Frees a seat at its end, so it must not outlive the mapping.
struct TakenSeat {
    std::size_t number;
    std::unique_ptr<LifeMark> mark;
};

/// All seats can be taken for a while after a lost connection, or while the service clears them.
TakenSeat take_seat(channel::Header& header, Wire& wire) {
    for (channel::Backoff backoff({0ms, 8, 50ms}); backoff.waited() < Wire::patience * 3 / 2; backoff.pause()) {
        for (std::size_t number = 0; number < header.seats.size(); ++number) {
            std::atomic<std::uint32_t>& word = header.seats.at(number).client_mark;
            if (auto mark = word == 0 ? LifeMark::take(word) : nullptr) {
                return {number, std::move(mark)};
            }
        }
        wire.write();
    }
    throw Ending{{FarewellResult::devices_unavailable,
                  fmt::format("all {} seats of the share are taken; end one of the guest's programs that use the GPU",
                              channel::slot_count)}};
}

/// A guest can have taken over the worker and the relay, so this end checks what it gets from either.
class LentSeat {
public:
    LentSeat(const Window& window, Wire& wire, const channel::CardList& cards)
        : window_(window), wire_(wire), taken_(take_seat(window.header(), wire)),
          seat_(window.header().seats.at(taken_.number)), slot_(window.slot(taken_.number).slot),
          mark_word_(seat_.client_mark), is_own_chunk_(window.chunk_count()) {
        // The boot_id stays all zeros. The guest's own host has ended the processes from before a reset.
        seat_.cards = cards;
        auto state = channel::SeatState::free;
        seat_.state.compare_exchange_strong(state, channel::SeatState::asking);
    }

    /// Returns whether there was any work.
    bool step() {
        // The worker's last answers come before the farewell, so this is read before them.
        const bool has_ended = seat_.state == channel::SeatState::ended || seat_.client_mark != mark_word_ ||
                               LifeMark::state_of(window_.header().service_mark) != LifeMark::State::alive;
        bool has_worked = false;
        for (std::optional<Frame> frame; (frame = wire_.peek()); wire_.pop()) {
            take_frame(*frame);
            has_worked = true;
        }
        has_worked = fill_ring() || has_worked;
        has_worked = answer_claim() || has_worked;
        if (wire_.has_room()) {
            has_worked = pass_callback() || has_worked;
            has_worked = pass_answers() || has_worked;
            pass_used_bytes();
            if (has_ended) {
                throw Ending{farewell()};
            }
        }
        return has_worked;
    }

private:
    [[nodiscard]] Farewell farewell() const {
        if (seat_.state != channel::SeatState::ended) {
            return {FarewellResult::devices_unavailable,
                    "the service for shared GPUs has stopped; start the program again once it runs"};
        }
        const auto text = seat_.farewell;
        return {static_cast<FarewellResult>(seat_.farewell_result), {text.data(), strnlen(text.data(), text.size())}};
    }

    void take_frame(Frame frame) {
        switch (frame.kind) {
        case FrameKind::calls:
            expect_of_frame(calls_.size() - calls_begin_ + frame.rest.size() <= call_window_bytes);
            if (calls_begin_ >= calls_.size() - calls_begin_) {
                calls_.erase(0, std::exchange(calls_begin_, 0));
            }
            calls_ += frame.text();
            break;
        case FrameKind::callback_done:
            slot_.callbacks_done = posted_;
            break;
        case FrameKind::pinned_data: {
            const auto offset = frame.take<std::uint64_t>();
            std::ranges::copy(frame.rest, own_range(offset, frame.rest.size()).begin());
            break;
        }
        case FrameKind::twin_request:
            take_twin_request(frame.take<channel::TwinRequest>());
            break;
        default:
            expect_of_frame(false);
        }
    }

    bool fill_ring() {
        if (calls_begin_ == calls_.size()) {
            return false;
        }
        const std::uint64_t unread = written_ - slot_.read.load(std::memory_order_acquire);
        if (unread > channel::ring_bytes) {
            throw overwritten_memory();
        }
        const std::size_t offset = written_ % channel::ring_bytes;
        const std::size_t bytes = calls_.copy(reinterpret_cast<char*>(&slot_.ring.at(offset)),
                                              channel::ring_bytes - std::max(unread, offset), calls_begin_);
        calls_begin_ += bytes;
        written_ += bytes;
        seat_.written.store(written_, std::memory_order_release);
        if (written_ - reported_ >= call_window_bytes / 4) {
            reported_ = written_;
            wire_.send(FrameKind::calls_taken, bytes_of(written_));
        }
        return bytes > 0;
    }

    bool pass_answers() {
        bool has_worked = false;
        for (std::uint32_t number = 0; number < slot_.mailboxes.size(); ++number) {
            channel::Mailbox& mailbox = slot_.mailboxes.at(number);
            if (mailbox.is_full.load(std::memory_order_acquire) != 0) {
                const AnswerPart part{number, mailbox.result, read_once(mailbox.bytes_left), mailbox.has_output};
                wire_.send(FrameKind::answer, bytes_of(part),
                           Bytes(mailbox.data).first(std::min<std::size_t>(part.bytes_left, mailbox.data.size())));
                mailbox.is_full.store(0, std::memory_order_release);
                has_worked = true;
            }
        }
        return has_worked;
    }

    bool pass_callback() {
        const std::uint32_t posted = slot_.callbacks_posted;
        if (std::exchange(posted_, posted) == posted) {
            return false;
        }
        const PostedCallback callback{read_once(slot_.callback), slot_.callback_status, slot_.text_descriptor};
        const auto transfer = channel::Transfer::of(callback.number);
        if (transfer) {
            (void)own_range(transfer->offset, transfer->bytes);
        }
        // The stream can go on at once: whatever tells the guest of its progress comes after this data.
        if (transfer && transfer->direction == channel::Direction::from_gpu) {
            window_.send_range(wire_, *transfer);
            slot_.callbacks_done = posted;
            return true;
        }
        const std::size_t text_bytes = std::min<std::size_t>(read_once(slot_.text_bytes), slot_.text.size());
        wire_.send(FrameKind::callback, bytes_of(callback), bytes_of_text({slot_.text.data(), text_bytes}));
        return true;
    }

    void pass_used_bytes() {
        if (const UsedBytes used = read_used_bytes(seat_.used_bytes); std::exchange(used_, used) != used) {
            wire_.send(FrameKind::used_bytes, bytes_of(used));
        }
    }

    /// Throws Ending unless this seat has claimed the whole range.
    [[nodiscard]] std::span<std::byte> own_range(std::uint64_t offset, std::uint64_t bytes) const {
        const std::span range = window_.pinned(offset, bytes);
        for (std::size_t chunk = offset / channel::chunk_bytes; chunk * channel::chunk_bytes < offset + bytes;
             ++chunk) {
            if (!is_own_chunk_.at(chunk)) {
                throw overwritten_memory();
            }
        }
        return range;
    }

    void take_twin_request(const channel::TwinRequest& request) {
        expect_of_frame(!claim_);
        if (request.kind == channel::TwinRequest::Kind::claim) {
            claim_ = request;
            return;
        }
        // The worker has zeroed these chunks.
        (void)own_range(request.first_chunk * channel::chunk_bytes, request.chunk_count * channel::chunk_bytes);
        disown(request.first_chunk, request.chunk_count);
        wire_.send(FrameKind::twin_answer, bytes_of(channel::twins_granted));
    }

    void disown(std::size_t first_chunk, std::size_t count) {
        for (std::size_t chunk = first_chunk; chunk < first_chunk + count; ++chunk) {
            is_own_chunk_.at(chunk) = false;
            window_.header().chunk_owners.at(chunk) = 0;
        }
    }

    bool answer_claim() {
        const auto answer = claim_ ? try_claim(claim_->first_chunk, claim_->chunk_count) : std::nullopt;
        if (answer) {
            claim_.reset();
            wire_.send(FrameKind::twin_answer, bytes_of(*answer));
        }
        return answer.has_value();
    }

    /// Returns nothing while a chunk belongs to a seat that the service is about to clear.
    std::optional<std::uint32_t> try_claim(std::size_t first_chunk, std::size_t count) {
        if (first_chunk + count > window_.chunk_count()) { // This file is smaller than the guest's.
            return UINT32_MAX;
        }
        (void)window_.pinned(first_chunk * channel::chunk_bytes, count * channel::chunk_bytes);
        channel::Header& header = window_.header();
        for (std::size_t chunk = first_chunk; chunk < first_chunk + count; ++chunk) {
            std::uint8_t owner = 0;
            if (header.chunk_owners.at(chunk).compare_exchange_strong(owner,
                                                                      static_cast<std::uint8_t>(taken_.number + 1))) {
                is_own_chunk_.at(chunk) = true;
                continue;
            }
            disown(first_chunk, chunk - first_chunk);
            const bool is_ending = owner <= header.seats.size() &&
                                   LifeMark::state_of(header.seats.at(owner - 1U).client_mark) == LifeMark::State::dead;
            return is_ending ? std::nullopt : std::optional(static_cast<std::uint32_t>(chunk + 1));
        }
        return channel::twins_granted;
    }

    const Window& window_;
    Wire& wire_;
    TakenSeat taken_;
    channel::Seat& seat_;
    channel::Slot& slot_;
    std::uint32_t mark_word_;
    /// From `calls_begin_` on, these calls have not yet fitted on the ring.
    std::string calls_;
    std::size_t calls_begin_ = 0;
    /// How many bytes are on the ring or have been, and how many of those the relay has heard of.
    std::uint64_t written_ = 0;
    std::uint64_t reported_ = 0;
    std::uint32_t posted_ = 0;
    UsedBytes used_ = {};
    std::vector<bool> is_own_chunk_;
    std::optional<channel::TwinRequest> claim_;
};

} // namespace

void serve_lent_seat(Wire& wire, Fd file, const std::string& uuid, const channel::CardList& cards) {
    const Window window(file.get(), static_cast<std::size_t>(lseek(file.get(), 0, SEEK_END)) - channel::window_offset);
    file.close();
    give_up_root(uuid);
    LentSeat seat(window, wire, cards);
    allow_only_pumping();
    pump(wire, lent_seat_pace, [&] {
        // sshd does not notice a lost connection by default, and the seat would keep its memory.
        if (wire.silence() > Wire::patience) {
            throw Ending{
                {FarewellResult::devices_unavailable,
                 fmt::format("the guest's host was silent for {} s; start the program again", Wire::patience.count())}};
        }
        return seat.step();
    });
}

} // namespace gpuvm::service::stream
