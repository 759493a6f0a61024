#include "service/worker_process.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/worker/worker.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

namespace gpuvm::service {
namespace {

constexpr int worker_memory_fd = child_socket + 1;
constexpr int worker_ledger_fd = child_socket + 2;
constexpr int worker_turns_fd = child_socket + 3;
/// A worker that exits with this status has written the reason as its last line.
constexpr int no_start_status = 70;
constexpr std::size_t longest_reason = 240;

/// Makes both ends of the pipe non-blocking, so that neither side can make the other wait. Returns the writing end.
int without_waiting(const Pipe& pipe) {
    require(fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK), "set up a pipe");
    require(fcntl(pipe.write.get(), F_SETFL, O_NONBLOCK), "set up a pipe");
    return pipe.write.get();
}

std::vector<PciAddress> addresses_of(const std::vector<SandboxCard>& cards) {
    std::vector<PciAddress> addresses;
    std::ranges::transform(cards, std::back_inserter(addresses), &SandboxCard::address);
    return addresses;
}

} // namespace

WorkerProcess::WorkerProcess(const Sandbox& sandbox, const MemoryFile& file, std::size_t slot, const Fd& ledger,
                             const TimeClaim& claim, std::shared_ptr<Mps> mps)
    : turns_(claim, addresses_of(sandbox.cards)), mps_(std::move(mps)), mps_end_count_(mps_ ? mps_->end_count() : 0),
      child_(std::make_shared<Child>(
          with_sandbox({"worker", std::to_string(file.bytes() - channel::window_offset), std::to_string(slot)},
                       mps_ ? mps_->joined(sandbox) : sandbox),
          SOCK_STREAM, without_waiting(output_), std::vector{file.fd(), ledger.get(), turns_.file().get()})) {
    output_.write.close();
    if (mps_) {
        mps_->adopt(child_);
    }
}

void WorkerProcess::kill() {
    if (!mps_) {
        child_->kill();
    } else if (!std::exchange(is_killed_, true) && !child_->has_ended()) {
        mps_->dismiss(child_);
    }
}

int run_worker(const std::vector<std::string>& arguments) {
    try {
        die_with_service();
        prctl(PR_SET_NAME, "gpuvm-worker");
        const Mapping ledger(worker_ledger_fd, 0, sizeof(channel::Ledger));
        close(worker_ledger_fd);
        const Mapping turns(worker_turns_fd, 0, sizeof(worker::Turns));
        close(worker_turns_fd);
        const Sandbox sandbox = parse_sandbox(std::span(arguments).subspan(std::min(arguments.size(), std::size_t{2})));
        enter_sandbox(sandbox);
        worker::serve({worker_memory_fd, parse_number<std::size_t>(arguments.at(0)).value(),
                       parse_number<std::size_t>(arguments.at(1)).value(), &ledger.as<channel::Ledger>(), child_socket,
                       &turns.as<worker::Turns>(), sandbox.cards.size(), sandbox.library_folders});
    } catch (const std::exception& exception) {
        (void)write_all(STDERR_FILENO, fmt::format("{}\n", exception.what()));
        return no_start_status;
    }
}

bool WorkerProcess::take_request() const {
    char request = 0;
    return recv(child_->socket().get(), &request, 1, MSG_DONTWAIT) == 1;
}

std::string WorkerProcess::take_output() {
    std::string text;
    (void)read_some(output_.read.get(), text);
    if (const std::string_view line = last_line(text); !line.empty()) {
        last_line_ = line.substr(0, longest_reason);
    }
    return text;
}

Farewell WorkerProcess::explain_death(int wait_status) const {
    const std::string journal = fmt::format("on the host, run: journalctl -u {}", sharing::service_unit);
    if (mps_ && mps_->end_count() != mps_end_count_) {
        return {FarewellResult::devices_unavailable,
                fmt::format("NVIDIA's MPS on the host has ended, and this program's use of the GPU with it; start the "
                            "program again, and {}",
                            journal)};
    }
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL) {
        return {FarewellResult::unknown, "this program's worker on the host was killed, perhaps because it took too "
                                         "much of the host's memory; start the program again"};
    }
    if (WIFSIGNALED(wait_status)) {
        return {FarewellResult::unknown, fmt::format("this program's worker on the host died of signal {} ({}); {}",
                                                     WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)), journal)};
    }
    if (WEXITSTATUS(wait_status) == no_start_status) {
        return {FarewellResult::devices_unavailable,
                fmt::format("this program's worker on the host could not start: {}; {}", last_line_, journal)};
    }
    if (WEXITSTATUS(wait_status) == worker::broken_ring_status) {
        return {FarewellResult::unknown, "something has overwritten the memory through which this program reaches the "
                                         "host; look for a stray write in the program, and start it again"};
    }
    return {FarewellResult::unknown, fmt::format("this program's worker on the host ended with status {}; {}",
                                                 WEXITSTATUS(wait_status), journal)};
}

} // namespace gpuvm::service
