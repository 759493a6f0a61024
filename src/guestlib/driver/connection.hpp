#pragma once

#include "gpuvm/channel/life_mark.hpp"
#include "gpuvm/channel/message.hpp"
#include "gpuvm/channel/relay.hpp"
#include "guestlib/common/share_device.hpp"

#include <mutex>
#include <span>

namespace gpuvm::guestlib::driver {

namespace cuda = channel::cuda;
using channel::from_word;
using channel::Result;
using channel::to_word;
using channel::Word;

/// Ends an exported call with that result.
struct Failure {
    Result result;
};

/// A piece of a message.
struct Bytes {
    const void* data;
    std::size_t size;
};

/// A piece of an answer, and where it goes.
struct Target {
    void* data;
    std::size_t size;
    bool also_after_failure;
};

/// This process's seat, ring and mailboxes. It lasts until the process ends, and any thread may use it.
class Connection {
public:
    struct Reply {
        Result result;
        /// True if the worker has text for this process to print.
        bool has_output;
    };

    /// Takes a seat, and waits for its worker. It prints the cause and throws Failure if that fails.
    explicit Connection(const ShareDevice& device, const channel::CardList& cards = {});

    /// Writes a message to the ring. These two throw Failure once the worker or the service has gone.
    void send(channel::MessageHeader header, std::span<const Bytes> pieces);
    [[nodiscard]] Reply exchange(channel::MessageHeader header, std::span<const Bytes> pieces,
                                 std::span<const Target> targets, channel::Way way);
    /// Returns the answer of the relay, which only a streamed share has. It throws Failure as `send` does.
    [[nodiscard]] std::uint32_t ask_relay(const channel::TwinRequest& request);

    [[nodiscard]] bool is_alive() const {
        return seat_->state.load(std::memory_order_acquire) != channel::SeatState::ended && has_seat() &&
               device_.is_served();
    }
    [[nodiscard]] const ShareDevice& device() const { return device_; }
    [[nodiscard]] std::size_t seat_number() const {
        return static_cast<std::size_t>(seat_ - device_.header().seats.data());
    }
    [[nodiscard]] channel::Slot& slot() const { return *slot_; }

private:
    /// It is false once a process with another boot ID has made this one look as if it were from before a reset.
    [[nodiscard]] bool has_seat() const { return seat_->client_mark.load(std::memory_order_relaxed) == mark_word_; }
    void take_seat();
    void write(Bytes bytes);
    [[nodiscard]] std::uint32_t take_mailbox(channel::Way way);
    [[nodiscard]] Reply receive(channel::Mailbox& mailbox, std::span<const Target> targets);
    template <typename Condition>
    void wait_until(Condition is_met);
    [[noreturn]] void fail_as_ended();

    ShareDevice device_;
    std::unique_ptr<channel::LifeMark> mark_;
    std::uint32_t mark_word_ = 0;
    channel::Seat* seat_ = nullptr;
    channel::Slot* slot_ = nullptr;
    std::atomic<bool> has_said_farewell_ = false;
    std::atomic<Word> taken_mailboxes_ = 0;
    std::mutex desk_mutex_;

    std::mutex ring_mutex_;
    /// How many bytes this process has written, and how many the worker had read at the last look.
    Word written_ = 0;
    Word read_ = 0;
};

} // namespace gpuvm::guestlib::driver
