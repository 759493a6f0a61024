#include "probe/child_process.hpp"

#include "gpuvm/base/error.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

namespace gpuvm::probe {
namespace {

// Tearing down a context takes up to a second or two. A process inside a hung driver never ends.
constexpr Duration exit_limit = std::chrono::seconds(5);

/// A hung child must not hold the SSH session or another child's pipes open, nor a talkative driver write into the
/// report.
void cut_loose(pid_t parent, int orders, int records) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) {
        _exit(1);
    }
    const rlimit no_core_file{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_file);
    const Fd nothing = Fd::open("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        dup2(nothing.get(), stream);
    }
    constexpr int highest = 4 * protocol::most_devices;
    for (int fd = STDERR_FILENO + 1; fd < highest; ++fd) {
        if (fd != orders && fd != records && fd != nothing.get()) {
            close(fd);
        }
    }
}

std::string how_it_ended(std::optional<int> status) {
    if (!status) {
        return "early";
    }
    return WIFSIGNALED(*status)
               ? "with signal " + std::to_string(WTERMSIG(*status)) + " (" + strsignal(WTERMSIG(*status)) + ")"
               : "with exit status " + std::to_string(WEXITSTATUS(*status));
}

} // namespace

bool Child::Line::receive_bytes(void* bytes, std::size_t count) const {
    // An order is shorter than PIPE_BUF, and so arrives whole.
    long received = 0;
    do {
        received = read(orders_, bytes, count);
    } while (received < 0 && errno == EINTR);
    return received == static_cast<long>(count);
}

void Child::Line::emit(const protocol::Record& record) const {
    if (!write_all(records_, protocol::encode(record))) {
        _exit(1);
    }
}

Child::Child(const std::function<void(const Line&)>& job, Role role) {
    prctl(PR_SET_CHILD_SUBREAPER, role == Role::leader ? 1 : 0);
    Pipe orders;
    Pipe records;
    const pid_t parent = getpid();
    pid_ = fork(); // NOLINT(*-prefer-member-initializer): the pipes come first
    if (pid_ < 0) {
        throw errno_error("start a worker process");
    }
    if (role == Role::leader) {
        setpgid(pid_, pid_); // On both sides, since either may run first.
    }
    target_ = role == Role::leader ? -pid_ : pid_;
    if (pid_ == 0) {
        [&]() noexcept {
            cut_loose(parent, orders.read.get(), records.write.get());
            job(Line(orders.read.get(), records.write.get()));
        }();
        _exit(0);
    }
    orders_ = std::move(orders.write);
    records_ = std::move(records.read);
    fcntl(records_.get(), F_SETFL, O_NONBLOCK);
}

Child::~Child() {
    kill();
    wait_for_exit();
}

void Child::kill() const {
    if (target_ != 0) {
        ::kill(target_, SIGKILL);
    }
}

std::optional<int> Child::wait_for_exit() {
    std::optional<int> own;
    for (const auto end = Clock::now() + exit_limit; target_ != 0 && Clock::now() < end;) {
        int status = 0;
        const pid_t ended = waitpid(target_, &status, WNOHANG);
        if (ended == pid_) {
            own = status;
        } else if (ended < 0) {
            target_ = 0;
        } else if (ended == 0) {
            std::this_thread::sleep_for(Duration(1));
        }
    }
    return own;
}

Child::News Child::news() {
    News news;
    long count = 1;
    while (count > 0) {
        count = read_some(records_.get(), partial_);
    }
    for (std::size_t end = partial_.find('\n'); end != std::string::npos; end = partial_.find('\n')) {
        news.records.push_back(protocol::decode(partial_.substr(0, end)));
        partial_.erase(0, end + 1);
    }
    if (count == 0) {
        news.death = {protocol::FaultKind::crashed, "the worker process ended " + how_it_ended(wait_for_exit())};
    }
    return news;
}

} // namespace gpuvm::probe
