#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>

/// How the stand-in's programs reach the stand-in of MPS's control daemon.
namespace standin::mps_pipes {

inline sockaddr_un control_address() {
    const char* folder = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
    sockaddr_un address{AF_UNIX, {}};
    (std::string(folder != nullptr ? folder : "/tmp/nvidia-mps") + "/control")
        .copy(address.sun_path, sizeof address.sun_path - 1);
    return address;
}

inline std::string receive(int connection) {
    std::array<char, 256> text{};
    return {text.data(), static_cast<std::size_t>(std::max(recv(connection, text.data(), text.size(), 0), 0L))};
}

/// Returns the daemon's answer, or nothing if no daemon listens.
inline std::optional<std::string> ask(const std::string& command) {
    const sockaddr_un address = control_address();
    const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    std::optional<std::string> answer;
    if (connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
        send(connection, command.data(), command.size(), MSG_NOSIGNAL);
        answer = receive(connection);
    }
    close(connection);
    return answer;
}

/// Makes this process a client of MPS at the first call, if a daemon listens. Returns whether it is one. Unlike
/// NVIDIA's driver, the stand-in never looks for a daemon in the default folder, which belongs to the real machine.
inline bool join() {
    static const bool is_client = std::getenv("CUDA_MPS_PIPE_DIRECTORY") != nullptr && ask("join") == "0\n";
    return is_client;
}

} // namespace standin::mps_pipes
