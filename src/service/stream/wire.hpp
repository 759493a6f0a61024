#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/channel/backoff.hpp"
#include "service/stream/frames.hpp"

#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace gpuvm::service::stream {

using Bytes = std::span<const std::byte>;

/// The other side has not kept to the protocol. The text has the cause and the fix, and calls the lender "that host".
class WireError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Throws WireError unless a frame is as it should be.
void expect_of_frame(bool condition);

template <typename T>
[[nodiscard]] Bytes bytes_of(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would carry this process's memory");
    return std::as_bytes(std::span(&value, 1));
}

[[nodiscard]] inline Bytes bytes_of_text(std::string_view text) {
    return std::as_bytes(std::span(text));
}

/// A frame that has arrived. It is valid until the next `Wire::read`.
struct Frame {
    FrameKind kind;
    Bytes rest;

    /// Removes a struct from the front of `rest`. Throws WireError.
    template <typename T>
    [[nodiscard]] T take() {
        expect_of_frame(rest.size() >= sizeof(T));
        T value{};
        std::memcpy(&value, rest.data(), sizeof value);
        rest = rest.subspan(sizeof value);
        return value;
    }

    [[nodiscard]] std::string_view text() const { return {reinterpret_cast<const char*>(rest.data()), rest.size()}; }
};

/// One end of a connection. It never waits, except in `wait`. The process must ignore SIGPIPE.
class Wire {
public:
    /// An end that has heard nothing for this long may count the connection as lost.
    static constexpr std::chrono::seconds patience{20};

    /// Makes both descriptors non-blocking, and queues this side's version. Throws `system-error`.
    Wire(int input, int output);

    /// Queues a frame. Throws WireError if the other side asks for far more than it reads.
    void send(FrameKind kind, Bytes first = {}, Bytes second = {});
    /// Writes as much of the queue as the connection takes now, or a ping if nothing has been sent for a while.
    void write();
    /// Returns whether the queue is short enough for more frames that could as well wait.
    [[nodiscard]] bool has_room() const;
    [[nodiscard]] bool has_written_all() const { return written_ == output_.size(); }

    /// Reads what has arrived, as far as there is room.
    void read();
    /// Returns the oldest whole frame, which stays the oldest until `pop`. Throws WireError.
    [[nodiscard]] std::optional<Frame> peek();
    void pop();

    /// Sleeps until `read` or `write` has work, but no longer than `limit`.
    void wait(std::chrono::nanoseconds limit) const;

    /// Returns whether `peek` has found the right version.
    [[nodiscard]] bool is_greeted() const { return is_greeted_; }
    /// Returns whether the input has ended, and `peek` has no more frames.
    [[nodiscard]] bool has_ended() { return is_closed_ && !peek(); }
    [[nodiscard]] Clock::duration silence() const { return Clock::now() - last_heard_; }

private:
    [[nodiscard]] bool wants_input() const;
    [[nodiscard]] bool take_greeting();
    [[nodiscard]] FrameHeader next_header() const;

    int input_fd_;
    int output_fd_;
    /// The bytes from `begin_` to `end_` have been read, and not yet popped.
    std::vector<std::byte> input_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
    std::vector<std::byte> output_;
    std::size_t written_ = 0;
    bool is_greeted_ = false;
    bool is_closed_ = false;
    Clock::time_point last_heard_ = Clock::now();
    Clock::time_point last_written_ = Clock::now();
};

/// Calls `step` until the input has ended. It must return whether it found work, and may throw to end the loop.
template <typename Step>
void pump(Wire& wire, const channel::Pace& pace, Step step) {
    for (channel::Backoff backoff(pace); !wire.has_ended();) {
        wire.read();
        const bool has_worked = step();
        wire.write();
        if (has_worked) {
            backoff = channel::Backoff(pace);
        } else if (const auto sleep = backoff.pause_or_suggest_sleep(); sleep.count() > 0) {
            wire.wait(sleep);
        }
    }
}

} // namespace gpuvm::service::stream
