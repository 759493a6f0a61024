#include "service/stream/wire.hpp"

#include "gpuvm/base/text.hpp"
#include "service/system.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

namespace gpuvm::service::stream {
namespace {

constexpr std::string_view greeting_start = "gpuvm-stream ";
constexpr std::size_t longest_greeting = 60;
constexpr std::size_t max_frame_bytes = max_piece_bytes + 64;
constexpr std::size_t input_bytes = 4 * max_frame_bytes;
constexpr std::size_t short_queue_bytes = std::size_t{1} << 19U;
/// A side that keeps to the protocol never causes more than a transfer, and an answer in each mailbox.
constexpr std::size_t longest_queue_bytes = 4 * channel::Transfer::max_bytes;
constexpr std::chrono::seconds ping_interval{2};

std::string own_version() {
    return fmt::format("{}.{}", frames_version, channel::layout_version);
}

bool would_block() {
    return errno == EAGAIN || errno == EINTR;
}

} // namespace

void expect_of_frame(bool condition) {
    if (!condition) {
        throw WireError("the connection carried something that gpuvm does not send; install the same gpuvm on both "
                        "hosts");
    }
}

Wire::Wire(int input, int output) : input_fd_(input), output_fd_(output), input_(input_bytes) {
    for (const int fd : {input, output}) {
        require(fcntl(fd, F_SETFL, O_NONBLOCK), "set up the connection");
    }
    const std::string greeting = fmt::format("{}{}\n", greeting_start, own_version());
    output_.assign(bytes_of_text(greeting).begin(), bytes_of_text(greeting).end());
}

void Wire::send(FrameKind kind, Bytes first, Bytes second) {
    expect_of_frame(output_.size() - written_ < longest_queue_bytes);
    // Moving the rest forward costs no more than writing the part before it did.
    if (written_ >= output_.size() - written_) {
        output_.erase(output_.begin(), output_.begin() + static_cast<std::ptrdiff_t>(std::exchange(written_, 0)));
    }
    const FrameHeader header{kind, static_cast<std::uint32_t>(first.size() + second.size())};
    for (const Bytes part : {bytes_of(header), first, second}) {
        output_.insert(output_.end(), part.data(), part.data() + part.size());
    }
}

void Wire::write() {
    if (has_written_all()) {
        if (Clock::now() - last_written_ < ping_interval) {
            return;
        }
        send(FrameKind::ping);
    }
    const ssize_t count = ::write(output_fd_, output_.data() + written_, output_.size() - written_);
    if (count < 0 && would_block()) {
        return;
    }
    // After a failure the input ends too, but it may still have the other side's last words.
    written_ = count < 0 ? output_.size() : written_ + static_cast<std::size_t>(count);
    last_written_ = Clock::now();
}

bool Wire::has_room() const {
    return output_.size() - written_ < short_queue_bytes;
}

bool Wire::wants_input() const {
    return !is_closed_ && end_ - begin_ < 2 * max_frame_bytes;
}

void Wire::read() {
    if (!wants_input()) {
        return;
    }
    if (begin_ == end_ || input_.size() - end_ < max_frame_bytes) {
        std::memmove(input_.data(), input_.data() + begin_, end_ - begin_);
        end_ -= std::exchange(begin_, 0);
    }
    const ssize_t count = ::read(input_fd_, input_.data() + end_, input_.size() - end_);
    if (count > 0) {
        end_ += static_cast<std::size_t>(count);
        last_heard_ = Clock::now();
    } else if (count == 0 || !would_block()) {
        is_closed_ = true;
    }
}

bool Wire::take_greeting() {
    const std::string_view start(reinterpret_cast<const char*>(input_.data()) + begin_,
                                 std::min(end_ - begin_, longest_greeting));
    const std::string_view line = start.substr(0, start.find('\n'));
    if (line == start && start.size() < longest_greeting) {
        return false;
    }
    if (!line.starts_with(greeting_start)) {
        throw WireError(fmt::format("the login printed '{}' before gpuvm started; make root's shell on that host print "
                                    "nothing when it runs a command",
                                    printable(line)));
    }
    if (const std::string_view version = line.substr(greeting_start.size()); version != own_version()) {
        throw WireError(fmt::format("that host's gpuvm has version {} of the stream, and this host's has version {}; "
                                    "install the same gpuvm on both hosts, and restart their services",
                                    printable(version), own_version()));
    }
    begin_ += line.size() + 1;
    return true;
}

FrameHeader Wire::next_header() const {
    FrameHeader header{};
    std::memcpy(&header, input_.data() + begin_, sizeof header);
    return header;
}

std::optional<Frame> Wire::peek() {
    is_greeted_ = is_greeted_ || take_greeting();
    for (; is_greeted_ && end_ - begin_ >= sizeof(FrameHeader); pop()) {
        const FrameHeader header = next_header();
        expect_of_frame(header.bytes <= max_frame_bytes - sizeof header);
        if (end_ - begin_ - sizeof header < header.bytes) {
            break;
        }
        if (header.kind != FrameKind::ping) {
            return Frame{header.kind, Bytes(input_).subspan(begin_ + sizeof header, header.bytes)};
        }
    }
    return std::nullopt;
}

void Wire::pop() {
    begin_ += sizeof(FrameHeader) + next_header().bytes;
}

void Wire::wait(std::chrono::nanoseconds limit) const {
    std::array<pollfd, 2> fds{
        {{wants_input() ? input_fd_ : -1, POLLIN, 0}, {has_written_all() ? -1 : output_fd_, POLLOUT, 0}}};
    const timespec time{limit.count() / std::nano::den, limit.count() % std::nano::den};
    ppoll(fds.data(), fds.size(), &time, nullptr);
}

} // namespace gpuvm::service::stream
