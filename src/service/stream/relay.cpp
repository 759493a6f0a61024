#include "service/stream/relay.hpp"

#include "gpuvm/base/text.hpp"
#include "service/stream/login.hpp"
#include "service/stream/window.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

namespace gpuvm::service::stream {
namespace {

using namespace std::chrono_literals;

constexpr int relay_memory_fd = child_socket + 1;
constexpr int relay_connection_fd = child_socket + 2;
/// A call after a pause is as late as it is with a worker.
constexpr channel::Pace relay_pace{2ms, 64, 16ms};

enum RelayStatus : int {
    never_connected = 64,
    disconnected,
    /// After these two, the relay's socket has a FarewellResult and a text. The second one is about the lender.
    own_farewell,
    lenders_farewell,
};

/// Ends the relay with the farewell that the lender has sent.
struct LendersEnding : Ending {};

/// The relay keeps its own copy of each counter, and checks each value that it reads from the guest or the lender.
class Relay {
public:
    Relay(const Window& window, std::size_t slot, Wire& wire)
        : window_(window), seat_(window.header().seats.at(slot)), slot_(window.slot(slot).slot),
          desk_(window.slot(slot).desk), wire_(wire) {
        wire_.send(FrameKind::join, bytes_of(seat_.cards));
    }

    /// Returns whether there was any work.
    bool step() {
        bool has_worked = false;
        for (std::optional<Frame> frame; (frame = wire_.peek()) && take_frame(*frame); wire_.pop()) {
            has_worked = has_worked || frame->kind != FrameKind::used_bytes;
        }
        for (const auto pass : {&Relay::pass_calls, &Relay::pass_end_of_callback, &Relay::pass_twin_request}) {
            has_worked = (this->*pass)() || has_worked;
        }
        return has_worked;
    }

private:
    bool pass_calls() {
        const std::uint64_t waiting = seat_.written.load(std::memory_order_acquire) - sent_;
        if (waiting > channel::ring_bytes) {
            throw overwritten_memory();
        }
        const std::size_t offset = sent_ % channel::ring_bytes;
        const std::size_t bytes =
            std::min({waiting, channel::ring_bytes - offset, call_window_bytes - (sent_ - taken_), max_piece_bytes});
        if (bytes == 0 || !wire_.has_room()) {
            return false;
        }
        wire_.send(FrameKind::calls, Bytes(slot_.ring).subspan(offset, bytes));
        sent_ += bytes;
        slot_.read.store(sent_, std::memory_order_release);
        return true;
    }

    bool pass_end_of_callback() {
        if (!has_posted_ || slot_.callbacks_done != posted_) {
            return false;
        }
        has_posted_ = false;
        wire_.send(FrameKind::callback_done);
        return true;
    }

    bool pass_twin_request() {
        if (has_asked_ || desk_.is_asked.load(std::memory_order_acquire) == 0) {
            return false;
        }
        const channel::TwinRequest request{read_once(desk_.request.kind), read_once(desk_.request.first_chunk),
                                           read_once(desk_.request.chunk_count)};
        const std::span chunks =
            window_.pinned(request.first_chunk * channel::chunk_bytes, request.chunk_count * channel::chunk_bytes);
        if (request.kind == channel::TwinRequest::Kind::release) {
            madvise(chunks.data(), chunks.size(), MADV_REMOVE);
        }
        has_asked_ = true;
        wire_.send(FrameKind::twin_request, bytes_of(request));
        return true;
    }

    /// Returns false if the frame must wait for the guest.
    bool take_frame(Frame frame) {
        switch (frame.kind) {
        case FrameKind::answer:
            return fill_mailbox(frame);
        case FrameKind::callback:
            post_callback(frame);
            break;
        case FrameKind::pinned_data: {
            const auto offset = frame.take<std::uint64_t>();
            std::ranges::copy(frame.rest, window_.pinned(offset, frame.rest.size()).begin());
            break;
        }
        case FrameKind::calls_taken:
            taken_ = frame.take<std::uint64_t>();
            expect_of_frame(sent_ - taken_ <= call_window_bytes);
            break;
        case FrameKind::twin_answer:
            expect_of_frame(std::exchange(has_asked_, false));
            desk_.answer = frame.take<std::uint32_t>();
            desk_.is_asked.store(0, std::memory_order_release);
            break;
        case FrameKind::used_bytes:
            std::ranges::copy(frame.take<UsedBytes>(), seat_.used_bytes.begin());
            break;
        case FrameKind::farewell: {
            const auto result = frame.take<FarewellResult>();
            throw LendersEnding{{{result, std::string(frame.text())}}};
        }
        default:
            expect_of_frame(false);
        }
        return true;
    }

    /// A thread that has asked empties its mailbox at once. So the frames after this one never wait long.
    bool fill_mailbox(Frame frame) {
        const auto part = frame.take<AnswerPart>();
        expect_of_frame(part.mailbox < slot_.mailboxes.size() && frame.rest.size() <= sizeof(channel::Mailbox::data));
        channel::Mailbox& mailbox = slot_.mailboxes.at(part.mailbox);
        if (mailbox.is_full.load(std::memory_order_acquire) != 0) {
            return false;
        }
        std::ranges::copy(frame.rest, mailbox.data.begin());
        mailbox.result = part.result;
        mailbox.bytes_left = part.bytes_left;
        mailbox.has_output = part.has_output;
        mailbox.is_full.store(1, std::memory_order_release);
        return true;
    }

    void post_callback(Frame frame) {
        const auto callback = frame.take<PostedCallback>();
        expect_of_frame(!has_posted_ && frame.rest.size() <= slot_.text.size());
        if (const auto transfer = channel::Transfer::of(callback.number)) {
            window_.send_range(wire_, *transfer);
            wire_.send(FrameKind::callback_done);
            return;
        }
        slot_.callback = callback.number;
        slot_.callback_status = callback.status;
        slot_.text_descriptor = callback.text_descriptor;
        slot_.text_bytes = static_cast<std::uint32_t>(frame.text().copy(slot_.text.data(), slot_.text.size()));
        slot_.callbacks_posted = ++posted_;
        has_posted_ = true;
    }

    const Window& window_;
    channel::Seat& seat_;
    channel::Slot& slot_;
    channel::TwinDesk& desk_;
    Wire& wire_;
    /// How many bytes of the ring have been sent, and how many of those the lender has put on its own ring.
    std::uint64_t sent_ = 0;
    std::uint64_t taken_ = 0;
    std::uint32_t posted_ = 0;
    bool has_posted_ = false;
    bool has_asked_ = false;
};

RelayStatus relay_until_end(const std::vector<std::string>& arguments) {
    die_with_service();
    prctl(PR_SET_NAME, "gpuvm-relay");
    const Window window(relay_memory_fd, parse_number<std::size_t>(arguments.at(1)).value());
    close(relay_memory_fd);
    Wire wire(relay_connection_fd, relay_connection_fd);
    give_up_root(arguments.at(0));
    die_with_service();
    allow_only_pumping();

    Relay relay(window, parse_number<std::size_t>(arguments.at(2)).value(), wire);
    pump(wire, relay_pace, [&] {
        // Once the lender has answered, ssh's own keep-alives notice a lost connection.
        if (!wire.is_greeted() && wire.silence() > 2 * Wire::patience) {
            _exit(never_connected);
        }
        return relay.step();
    });
    return wire.is_greeted() ? disconnected : never_connected;
}

RelayStatus tell_service(RelayStatus status, const Farewell& farewell) {
    std::string message(reinterpret_cast<const char*>(&farewell.result), sizeof farewell.result);
    (void)write_all(child_socket, message + farewell.text.substr(0, sizeof(channel::Seat::farewell)));
    return status;
}

} // namespace

// The relay gets nowhere to print to, so a guest that has taken it over cannot write to the host's log.
RelayProcess::RelayProcess(const std::string& uuid, const MemoryFile& file, std::size_t slot, const Fd& connection)
    : child_({"relay", uuid, std::to_string(file.bytes() - channel::window_offset), std::to_string(slot)},
             SOCK_SEQPACKET, Fd::open("/dev/null", O_WRONLY).get(), {file.fd(), connection.get()}) {}

std::optional<Farewell> RelayProcess::explain_death(int wait_status, const std::string& lender) const {
    const int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1;
    if (status == never_connected || status == disconnected) {
        return std::nullopt;
    }
    std::array<std::byte, sizeof(FarewellResult) + sizeof(channel::Seat::farewell)> message{};
    const ssize_t length = recv(child_.socket().get(), message.data(), message.size(), MSG_DONTWAIT);
    if (length < static_cast<ssize_t>(sizeof(FarewellResult))) {
        return Farewell{FarewellResult::unknown,
                        fmt::format("the process that relayed this program's calls to {} has died; start the program "
                                    "again",
                                    lender)};
    }
    Frame frame{FrameKind::farewell, Bytes(message).first(static_cast<std::size_t>(length))};
    const auto result = frame.take<FarewellResult>();
    return Farewell{result,
                    status == lenders_farewell ? about_lender(lender, frame.text()) : std::string(frame.text())};
}

bool RelayProcess::was_connected(int wait_status) {
    return WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == disconnected;
}

void run_relay(const std::vector<std::string>& arguments) {
    try {
        _exit(relay_until_end(arguments));
    } catch (const LendersEnding& ending) {
        _exit(tell_service(lenders_farewell, ending.farewell));
    } catch (const Ending& ending) {
        _exit(tell_service(own_farewell, ending.farewell));
    } catch (const WireError& error) {
        _exit(tell_service(lenders_farewell, {FarewellResult::devices_unavailable, error.what()}));
    } catch (const std::exception& exception) {
        _exit(tell_service(own_farewell, {FarewellResult::devices_unavailable,
                                          fmt::format("the host cannot relay this program's calls: {}; try again",
                                                      exception.what())}));
    }
}

} // namespace gpuvm::service::stream
