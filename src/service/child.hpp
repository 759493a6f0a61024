#pragma once

#include "service/system.hpp"

namespace gpuvm::service {

/// The descriptor of a child's socket to the service. The other descriptors that it is given follow this one.
inline constexpr int child_socket = 3;

/// Another process of this program, such as a worker, with a socket to it. Unlike `Process`, it never makes the service
/// wait, since a process inside a hung driver cannot die. The service reaps all children in one place.
class Child {
public:
    /// Starts `gpuvm-share ARGUMENTS`. Its standard output and error are `output`. Throws `system-error`.
    Child(std::vector<std::string> arguments, int socket_type, int output, const std::vector<int>& descriptors);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() { kill(); }

    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] const Fd& socket() const { return socket_; }
    /// Sends one byte without waiting. The byte is lost if the child has ended, or does not read its socket.
    void send(char byte) const;
    void kill() const;
    [[nodiscard]] bool has_ended() const;

private:
    pid_t pid_ = -1;
    Fd handle_;
    Fd socket_;
};

/// Makes the kernel kill this child when the service ends. A change of the user undoes that. Throws `system-error`.
void die_with_service();

} // namespace gpuvm::service
