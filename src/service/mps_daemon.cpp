#include "service/mps_daemon.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/process.hpp"
#include "gpuvm/base/text.hpp"
#include "service/child.hpp"
#include "service/file_view.hpp"
#include "service/rate_limit.hpp"
#include "service/sandbox.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace gpuvm::service {
namespace {

constexpr Duration mps_start_poll{10};
constexpr Duration mps_log_poll{200};

void send_mps_packet(MpsPacket kind, std::string_view body = {}) {
    const std::string packet = static_cast<char>(kind) + std::string(body);
    send(child_socket, packet.data(), packet.size(), MSG_NOSIGNAL);
}

class MpsDaemon {
public:
    explicit MpsDaemon(Path control) : control_(std::move(control)), daemon_({{control_, "-f"}}) {}

    /// Starts the server now, so that a failure shows before a guest needs MPS.
    void start_server() {
        while (!is_present(Path(mps_pipes_in_view) / "control")) {
            follow_daemon(mps_start_poll);
        }
        (void)ask(fmt::format("start_server -uid {}", getuid()));
        while ((server_ = parse_number<pid_t>(trim(ask("get_server_list"))).value_or(0)) == 0) {
            follow_daemon(mps_start_poll);
        }
        server_handle_ = Fd(static_cast<int>(syscall(SYS_pidfd_open, server_, 0)));
        require(server_handle_.get(), "watch the server of MPS");
    }

    /// Stops each client that the service names. Returns when the service has gone.
    void serve() {
        for (;;) {
            std::array<pollfd, 2> sources{{{child_socket, POLLIN, 0}, {server_handle_.get(), POLLIN, 0}}};
            poll(sources.data(), sources.size(), static_cast<int>(mps_log_poll.count()));
            follow_daemon(Duration(0));
            if (sources[1].revents != 0) {
                throw std::runtime_error("its server has ended");
            }
            if (pid_t client = 0; sources[0].revents != 0) {
                if (recv(child_socket, &client, sizeof client, 0) != sizeof client) {
                    return;
                }
                (void)ask(fmt::format("terminate_client {} {}", server_, client));
                send_mps_packet(MpsPacket::done);
            }
        }
    }

private:
    /// Logs and removes the whole lines of a text. Each client causes about 20, so a guest could flood the log.
    void log_lines(std::string& text) {
        const std::size_t length = text.rfind('\n') + 1;
        for (const std::string_view line : split(std::string_view(text).substr(0, length), '\n')) {
            if (!line.empty() && log_limit_.take(Clock::now())) {
                log::phase("MPS says: {}", line);
            }
        }
        text.erase(0, length);
    }

    /// Passes the daemon's messages on to the service's log. Throws if the daemon or the service has ended.
    void follow_daemon(Duration wait) {
        const bool is_running = daemon_.pump(wait);
        log_lines(daemon_.output());
        log_lines(daemon_.errors());
        if (!is_running) {
            throw std::runtime_error(fmt::format("its daemon has ended with status {}", daemon_.status().value_or(0)));
        }
        if (pollfd service{child_socket, 0, 0}; poll(&service, 1, 0) > 0) {
            throw std::runtime_error("the service has ended");
        }
    }

    /// Returns the daemon's answer to a command. The service ends this process if that takes too long.
    std::string ask(const std::string& command) {
        Process client({{control_}});
        client.send(command + "\n");
        while (client.pump(client.is_sending() ? Duration(1) : mps_log_poll)) {
            if (!client.is_sending()) {
                client.close_input();
            }
            follow_daemon(Duration(0));
        }
        return client.output();
    }

    Path control_;
    Process daemon_;
    pid_t server_ = 0;
    Fd server_handle_;
    RateLimit log_limit_{Duration(200), 1000};
};

} // namespace

void run_mps(const std::vector<std::string>& arguments) {
    die_with_service(); // The sandbox undoes this. From then on, the end of the socket tells that the service has gone.
    prctl(PR_SET_NAME, "gpuvm-mps");
    std::optional<MpsDaemon> daemon;
    try {
        require(fcntl(child_socket, F_SETFD, FD_CLOEXEC), "keep the service's socket from MPS");
        const Sandbox sandbox = parse_sandbox(arguments);
        enter_sandbox(sandbox);
        daemon.emplace(sandbox.programs.at(0)).start_server();
        send_mps_packet(MpsPacket::done);
        daemon->serve();
    } catch (const std::exception& exception) {
        send_mps_packet(MpsPacket::fault, exception.what());
    }
    kill(-getpid(), SIGKILL); // This process leads the group of all programs of MPS.
}

} // namespace gpuvm::service
