#include "service/stream/lending.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/json.hpp"
#include "service/stream/lent_seat.hpp"
#include "service/stream/window.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>

#include <csignal>

namespace gpuvm::service::stream {
namespace {

using namespace std::chrono_literals;

constexpr auto look_interval = 100ms;

/// The lender's side of one share. Its functions throw Error for a share that is not lent, or not served.
struct LentShare {
    std::string uuid;
    Path state_dir;
    Path run_dir;

    [[nodiscard]] sharing::ShareStatus status() const {
        if (geteuid() != 0) {
            throw Error(codes::needs_root, "a share's stream needs root", "", "name the user root in the URI");
        }
        const auto record = sharing::load_share(state_dir, uuid);
        if (!record || record->lent_to.empty()) {
            throw Error(codes::share_unusable, "no share is lent to this guest", "",
                        "on the guest's host, run 'gpuvm share --from' for this guest again");
        }
        const auto all = sharing::read_service_status(run_dir);
        if (!all || !all->contains(uuid)) {
            throw Error(codes::share_service_down, "the service for shared GPUs does not serve this share", "",
                        fmt::format("there, run: sudo systemctl start {}", sharing::service_unit));
        }
        return all->at(uuid);
    }

    [[nodiscard]] Fd open_file() const {
        const Path path = sharing::memory_file(uuid, run_dir);
        Fd file = Fd::open(path, O_RDWR | O_NOFOLLOW);
        require(file.get(), "open " + path.string());
        if (!sharing::is_file_size(static_cast<std::uint64_t>(lseek(file.get(), 0, SEEK_END))) ||
            Window(file.get(), channel::chunk_bytes).header().version != channel::layout_version) {
            throw Error(codes::share_service_down, "the running service is from another version of gpuvm", "",
                        fmt::format("there, run: sudo systemctl restart {}", sharing::service_unit));
        }
        return file;
    }

    /// The file is open only for a moment, since the service frees or resizes only a file that nobody has open.
    [[nodiscard]] ShareView view() const {
        const Window window(open_file().get(), channel::chunk_bytes);
        const channel::Header& header = window.header();
        return {header.card_count, header.limit_bytes, read_used_bytes(header.used_bytes), header.cards};
    }
};

std::string cause_and_fix(const std::exception& exception) {
    const Error error = to_error(exception);
    return fmt::format("{}; {}", error.what(), error.finding().fix);
}

std::string describe(const LentShare& share) {
    ShareView view{};
    sharing::ShareStatus status;
    try {
        status = share.status();
        view = share.view();
    } catch (const Error& error) {
        status.fault = status.fault.empty() ? cause_and_fix(error) : status.fault;
    }
    return std::string(reinterpret_cast<const char*>(&view), sizeof view) + dump_json(to_json_value(status));
}

/// Sends the share's description, and again whenever it changes.
void serve_watcher(Wire& wire, const LentShare& share) {
    for (std::string sent; !wire.has_ended() && wire.silence() < Wire::patience; wire.read()) {
        expect_of_frame(!wire.peek());
        if (std::string description = describe(share); description != sent) {
            sent = std::move(description);
            wire.send(FrameKind::description, bytes_of_text(sent));
        }
        wire.write();
        wire.wait(look_interval);
    }
}

void serve_connection(Wire& wire, const LentShare& share) {
    std::optional<Frame> first;
    for (wire.write(); !(first = wire.peek()); wire.read()) {
        if (wire.has_ended() || wire.silence() > Wire::patience) {
            return;
        }
        wire.write();
        wire.wait(look_interval);
    }
    wire.pop();
    if (first->kind == FrameKind::watch) {
        return serve_watcher(wire, share);
    }
    expect_of_frame(first->kind == FrameKind::join);
    (void)share.status();
    serve_lent_seat(wire, share.open_file(), share.uuid, first->take<channel::CardList>());
}

void say_farewell(Wire& wire, const Farewell& farewell) {
    wire.send(FrameKind::farewell, bytes_of(farewell.result), bytes_of_text(farewell.text));
    for (const auto end = Clock::now() + Wire::patience; !wire.has_written_all() && Clock::now() < end; wire.write()) {
        wire.read();
        wire.wait(look_interval);
    }
}

} // namespace

// The process leaves by _exit, since its filter forbids what a library may do at a normal exit.
void run_stream(const std::string& uuid, const Path& state_dir, const Path& run_dir) {
    (void)std::signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, "gpuvm-stream");
    Wire wire(STDIN_FILENO, STDOUT_FILENO);
    try {
        serve_connection(wire, {uuid, state_dir, run_dir});
        _exit(EXIT_SUCCESS);
    } catch (const Ending& ending) {
        say_farewell(wire, ending.farewell);
    } catch (const WireError& error) {
        say_farewell(wire, {FarewellResult::devices_unavailable, error.what()});
    } catch (const std::exception& exception) {
        say_farewell(wire, {FarewellResult::devices_unavailable, cause_and_fix(exception)});
    }
    _exit(EXIT_FAILURE);
}

} // namespace gpuvm::service::stream
