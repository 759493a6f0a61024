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

// How long to wait for a child to exit. Destroying a context takes up to two seconds, and a process inside a hung
// driver never ends.
constexpr Duration exit_limit = std::chrono::seconds(5);

/// Makes the child die with its parent, and closes every file but its two pipes. A hung child must not keep the SSH
/// session or another child's pipes open, and the driver's own output must not get into the report.
void isolate_child(pid_t parent, int requests, int records) {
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
    constexpr int highest = 4 * protocol::max_devices;
    for (int fd = STDERR_FILENO + 1; fd < highest; ++fd) {
        if (fd != requests && fd != records && fd != nothing.get()) {
            close(fd);
        }
    }
}

std::string describe_exit(std::optional<int> status) {
    if (!status) {
        return "early";
    }
    return WIFSIGNALED(*status)
               ? "with signal " + std::to_string(WTERMSIG(*status)) + " (" + strsignal(WTERMSIG(*status)) + ")"
               : "with exit status " + std::to_string(WEXITSTATUS(*status));
}

} // namespace

bool ChildProcess::Channel::receive_bytes(void* bytes, std::size_t count) const {
    // A request is shorter than PIPE_BUF, so it arrives whole.
    long received = 0;
    do {
        received = read(requests_, bytes, count);
    } while (received < 0 && errno == EINTR);
    return received == static_cast<long>(count);
}

void ChildProcess::Channel::emit(const protocol::Record& record) const {
    if (!write_all(records_, protocol::encode(record))) {
        _exit(1);
    }
}

ChildProcess::ChildProcess(const std::function<void(const Channel&)>& body, Role role) {
    prctl(PR_SET_CHILD_SUBREAPER, role == Role::group_leader ? 1 : 0);
    Pipe requests;
    Pipe records;
    const pid_t parent = getpid();
    pid_ = fork(); // NOLINT(*-prefer-member-initializer): the pipes come first
    if (pid_ < 0) {
        throw errno_error("start a worker process");
    }
    if (role == Role::group_leader) {
        setpgid(pid_, pid_); // Parent and child both do this, since either may run first.
    }
    target_ = role == Role::group_leader ? -pid_ : pid_;
    if (pid_ == 0) {
        [&]() noexcept {
            isolate_child(parent, requests.read.get(), records.write.get());
            body(Channel(requests.read.get(), records.write.get()));
        }();
        _exit(0);
    }
    requests_ = std::move(requests.write);
    records_ = std::move(records.read);
    fcntl(records_.get(), F_SETFL, O_NONBLOCK);
}

ChildProcess::~ChildProcess() {
    kill();
    wait_for_exit();
}

void ChildProcess::kill() const {
    if (target_ != 0) {
        ::kill(target_, SIGKILL);
    }
}

std::optional<int> ChildProcess::wait_for_exit() {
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

ChildProcess::Output ChildProcess::read_output() {
    Output output;
    long count = 1;
    while (count > 0) {
        count = read_some(records_.get(), partial_);
    }
    for (std::size_t end = partial_.find('\n'); end != std::string::npos; end = partial_.find('\n')) {
        output.records.push_back(protocol::decode(partial_.substr(0, end)));
        partial_.erase(0, end + 1);
    }
    if (count == 0) {
        output.exit_fault = {protocol::FaultKind::crashed,
                             "the worker process ended " + describe_exit(wait_for_exit())};
    }
    return output;
}

} // namespace gpuvm::probe
