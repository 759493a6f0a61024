#include "gpuvm/base/process/detached_worker.hpp"

#include "gpuvm/base/process/watchdog.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

namespace gpuvm {
namespace {

[[noreturn]] void attend(pid_t worker, const Fd& line, const Fd& signals) {
    std::array<pollfd, 2> polled{{{line.get(), POLLIN, 0}, {signals.get(), POLLIN, 0}}};
    while (poll(polled.data(), polled.size(), -1) < 0 || polled[0].revents == 0) {
        if (signalfd_siginfo signal{}; polled[1].revents != 0 && read(signals.get(), &signal, sizeof signal) > 0) {
            kill(worker, static_cast<int>(signal.ssi_signo));
        }
    }
    if (char status = 0; read(line.get(), &status, 1) == 1) {
        _exit(status);
    }
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(worker, &status, 0));
    if (WIFEXITED(status)) {
        _exit(WEXITSTATUS(status));
    }
    throw Error(codes::work_interrupted, "the process that made the change was ended by a signal",
                strsignal(WTERMSIG(status)), "run 'gpuvm recover'");
}

} // namespace

DetachedWorker::DetachedWorker() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw errno_error("create a socket");
    }
    const Fd parents_end(ends[0]);
    line_ = Fd(ends[1]);
    const Fd signals = take_stop_signals();
    const pid_t worker = fork();
    if (worker < 0) {
        throw errno_error("start a process");
    }
    if (worker > 0) {
        line_.close();
        attend(worker, parents_end, signals);
    }
    setsid(); // out of reach of a kill that is meant for the whole job
}

void DetachedWorker::dismiss_parent(Exit exit) const {
    const Fd nothing = Fd::open("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        dup2(nothing.get(), stream);
    }
    (void)write_all(line_.get(), std::string(1, static_cast<char>(exit)));
}

} // namespace gpuvm
