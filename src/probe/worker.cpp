#include "gpuvm/probe/worker.hpp"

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

[[noreturn]] void work(const std::function<void(const Worker::Emit&)>& job, pid_t parent, int records) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) {
        _exit(1);
    }
    const rlimit no_core_file{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_file);
    // A hung worker must not hold the SSH session open, nor a talkative driver write into the report.
    const Fd nothing = Fd::open("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        dup2(nothing.get(), stream);
    }
    job([&](const protocol::Record& record) {
        if (!write_all(records, protocol::encode(record))) {
            _exit(1);
        }
    });
    _exit(0);
}

std::optional<protocol::Fault> crash_of(std::optional<int> status) {
    if (!status || *status == 0) {
        return std::nullopt;
    }
    const std::string how =
        WIFSIGNALED(*status) ? "signal " + std::to_string(WTERMSIG(*status)) + " (" + strsignal(WTERMSIG(*status)) + ")"
                             : "exit status " + std::to_string(WEXITSTATUS(*status));
    return protocol::Fault{protocol::FaultKind::crashed, "the worker process ended with " + how};
}

} // namespace

Worker::Worker(const std::function<void(const Emit&)>& job, Duration patience)
    : patience_(patience), deadline_(Clock::now() + patience) {
    Pipe pipe;
    const pid_t parent = getpid();
    pid_ = fork(); // NOLINT(*-prefer-member-initializer): the pipe comes first
    if (pid_ < 0) {
        throw errno_error("start a worker process");
    }
    if (pid_ == 0) {
        work(job, parent, pipe.write.get());
    }
    records_ = std::move(pipe.read);
    fcntl(records_.get(), F_SETFL, O_NONBLOCK);
}

Worker::~Worker() {
    if (pid_ > 0) {
        kill(pid_, SIGKILL);
        wait_for_exit(exit_limit);
    }
}

std::optional<int> Worker::wait_for_exit(Duration limit) {
    for (const auto end = Clock::now() + limit; Clock::now() < end; std::this_thread::sleep_for(Duration(1))) {
        int status = 0;
        if (waitpid(pid_, &status, WNOHANG) == pid_) {
            pid_ = -1;
            return status;
        }
    }
    return std::nullopt;
}

Worker::News Worker::news() {
    News news;
    long count = 1;
    while (count > 0) {
        count = read_some(records_.get(), partial_);
    }
    for (std::size_t end = partial_.find('\n'); end != std::string::npos; end = partial_.find('\n')) {
        news.records.push_back(protocol::decode(partial_.substr(0, end)));
        partial_.erase(0, end + 1);
        deadline_ = Clock::now() + patience_;
    }
    if (count == 0) {
        news.ended = true;
        news.fault = crash_of(wait_for_exit(exit_limit));
    } else if (Clock::now() >= deadline_) {
        news.ended = true;
        news.fault = {protocol::FaultKind::timed_out, "it gave no result within " + format_duration(patience_)};
    }
    return news;
}

} // namespace gpuvm::probe
