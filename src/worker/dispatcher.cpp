#include "worker/dispatcher.hpp"

#include "gpuvm/channel/backoff.hpp"
#include "gpuvm/worker/worker.hpp"

#include <cstring>
#include <thread>

namespace gpuvm::worker {
namespace {

using namespace std::chrono_literals;

/// The sleeps reach the service's interval at `park_after`, and the service's one timer then takes over.
constexpr channel::Pace reader_pace{2ms, 64, channel::wake_interval};
constexpr auto park_after = reader_pace.sleep_divisor * channel::wake_interval;
/// A standby thread is quick only while threads of the guest have lately overlapped their calls.
constexpr channel::Pace standby_pace{1ms, 64, 1ms};

/// A buffer that one large message has grown goes back to the system.
constexpr std::size_t kept_message_words = std::size_t{1} << 17U;

bool may_block(const channel::MessageHeader& header) {
    if (header.mailbox == channel::no_mailbox) {
        return false;
    }
    const std::optional<Call> call = find_call(header.function); // Any call of a maths library may take long.
    return !call || signature_of(*call).way != channel::Way::ask;
}

} // namespace

void Dispatcher::run() {
    start_standby();
    serve(true);
}

void Dispatcher::serve(bool has_turn) {
    Message message;
    Answer answer;
    for (;;) {
        if (!has_turn) {
            stand_by();
        }
        receive(message);
        const bool gives_turn_up = may_block(message.header);
        if (gives_turn_up) {
            turn_is_taken_.store(false, std::memory_order_release);
        }
        session_.execute(message, answer);
        has_turn = !gives_turn_up || take_turn();
        if (!has_turn) {
            ++spare_threads_;
        }
        if (message.header.mailbox != channel::no_mailbox) {
            reply(slot_.mailboxes.at(message.header.mailbox), answer);
        }
        if (message.body.capacity() > kept_message_words) {
            message = {};
        }
    }
}

/// Returns with the turn. The caller has counted this thread as spare.
void Dispatcher::stand_by() {
    {
        const std::lock_guard lock(standby_);
        channel::Backoff backoff(standby_pace);
        while (turn_is_taken_.load(std::memory_order_relaxed) || seat_.written == read_ || !take_turn()) {
            if (account_.is_parked != 0) {
                channel::futex_wait(account_.is_parked, 1);
            }
            backoff.pause();
        }
    }
    if (--spare_threads_ == 0) {
        start_standby();
    }
}

/// Each blocked call has a mailbox, so a guest that keeps to the rules never needs more threads than this allows.
void Dispatcher::start_standby() {
    if (threads_++ <= channel::mailbox_count) {
        ++spare_threads_;
        std::thread([this] { serve(false); }).detach();
    }
}

void Dispatcher::receive(Message& message) {
    channel::MessageHeader& header = message.header;
    read_ring(&header, sizeof header);
    if (header.bytes == 0 || header.bytes > channel::max_message_bytes ||
        header.bytes % channel::message_alignment != 0 ||
        (header.mailbox >= channel::mailbox_count && header.mailbox != channel::no_mailbox)) {
        _exit(broken_ring_status);
    }
    const std::size_t words = (header.bytes - sizeof header) / sizeof(Word);
    message.body.reserve(words + 1); // The decoder adds a zero.
    message.body.resize(words);
    read_ring(message.body.data(), words * sizeof(Word));
    slot_.read.store(read_.load(std::memory_order_relaxed), std::memory_order_release);
}

void Dispatcher::read_ring(void* target, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes;) {
        const Word position = read_.load(std::memory_order_relaxed);
        if (position == written_) {
            wait_for_bytes();
        }
        const std::size_t offset = position % channel::ring_bytes;
        const std::size_t part = std::min({bytes - done, channel::ring_bytes - offset, written_ - position});
        std::memcpy(static_cast<std::byte*>(target) + done, &slot_.ring[offset], part);
        done += part;
        read_.store(position + part, std::memory_order_relaxed);
    }
}

void Dispatcher::wait_for_bytes() {
    const Word position = read_.load(std::memory_order_relaxed);
    slot_.read.store(position, std::memory_order_release); // A message may be longer than the ring.
    channel::Backoff backoff(reader_pace);
    while ((written_ = seat_.written.load(std::memory_order_acquire)) == position) {
        if (backoff.waited() < park_after) {
            backoff.pause();
        } else {
            park();
        }
    }
    if (written_ - position > channel::ring_bytes) {
        _exit(broken_ring_status);
    }
}

void Dispatcher::park() {
    account_.parked_at = written_;
    account_.is_parked = 1;
    while (account_.is_parked != 0) {
        channel::futex_wait(account_.is_parked, 1);
    }
}

void Dispatcher::reply(channel::Mailbox& mailbox, Answer& answer) const {
    for (std::span<const std::byte> rest = answer.outputs();;) {
        const std::size_t part = std::min(rest.size(), mailbox.data.size());
        std::copy_n(rest.begin(), part, mailbox.data.begin());
        mailbox.result = answer.result;
        mailbox.bytes_left = static_cast<std::uint32_t>(rest.size());
        mailbox.has_output = session_.output.has_text() ? 1 : 0;
        mailbox.is_full.store(1, std::memory_order_release);
        rest = rest.subspan(part);
        if (rest.empty()) {
            return;
        }
        for (channel::Backoff backoff(reader_pace); mailbox.is_full.load(std::memory_order_acquire) != 0;) {
            backoff.pause();
        }
    }
}

} // namespace gpuvm::worker
