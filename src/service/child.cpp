#include "service/child.hpp"

#include "gpuvm/base/error.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace gpuvm::service {
namespace {

/// Starts this program again, even if an upgrade has replaced its file. The child gets `descriptors` from number 1 on.
pid_t spawn_self(std::vector<std::string> arguments, const std::vector<int>& descriptors) {
    arguments.insert(arguments.begin(), "gpuvm-share");
    std::vector<char*> words;
    words.reserve(arguments.size() + 1);
    for (std::string& argument : arguments) {
        words.push_back(argument.data());
    }
    words.push_back(nullptr);
    // The copies lie above all the numbers that the child gets, so that none is overwritten before its turn.
    std::vector<Fd> copies;
    for (const int descriptor : descriptors) {
        copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, static_cast<int>(descriptors.size()) + 1));
        require(copies.back().get(), "copy a descriptor");
    }

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int target = STDOUT_FILENO;
    for (const Fd& copy : copies) {
        posix_spawn_file_actions_adddup2(&actions, copy.get(), target++);
    }
    posix_spawn_file_actions_addclosefrom_np(&actions, target);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    pid_t pid = -1;
    const int error = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, words.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) {
        errno = error;
        throw errno_error("start a process");
    }
    return pid;
}

} // namespace

Child::Child(std::vector<std::string> arguments, int socket_type, int output, const std::vector<int>& descriptors) {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
    socket_ = Fd(ends[0]);
    const Fd other_end(ends[1]);
    std::vector<int> given{output, output, other_end.get()};
    given.insert(given.end(), descriptors.begin(), descriptors.end());
    pid_ = spawn_self(std::move(arguments), given);
    handle_ = Fd(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
    if (!handle_) {
        ::kill(pid_, SIGKILL);
        throw errno_error("watch a process");
    }
}

void Child::send(char byte) const {
    ::send(socket_.get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Child::kill() const {
    syscall(SYS_pidfd_send_signal, handle_.get(), SIGKILL, nullptr, 0);
}

bool Child::has_ended() const {
    pollfd process{handle_.get(), POLLIN, 0};
    return poll(&process, 1, 0) > 0;
}

void die_with_service() {
    require(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie this process to the service");
    ucred service{};
    socklen_t length = sizeof service;
    if (getsockopt(child_socket, SOL_SOCKET, SO_PEERCRED, &service, &length) != 0 || service.pid != getppid()) {
        throw Error(codes::usage, "this process is not a child of the service", "only the service starts it",
                    "run: gpuvm-share --help");
    }
}

} // namespace gpuvm::service
