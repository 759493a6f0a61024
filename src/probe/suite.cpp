#include "gpuvm/probe/suite.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/probe/checks.hpp"
#include "gpuvm/probe/survey.hpp"
#include "gpuvm/probe/worker.hpp"

#include <poll.h>
#include <unistd.h>

#include <deque>

namespace gpuvm::probe {
namespace {

using protocol::Check;
using protocol::Task;

void report(const protocol::Record& record) {
    if (!write_all(STDOUT_FILENO, protocol::encode(record))) {
        throw errno_error("write the report");
    }
}

/// Returns when a worker has news, or in time to notice a deadline.
void wait_for(const std::vector<int>& workers, const SuiteOptions& options) {
    std::vector<pollfd> polled{{options.watch_input ? STDIN_FILENO : -1, POLLIN, 0}};
    for (const int fd : workers) {
        polled.push_back({fd, POLLIN, 0});
    }
    poll(polled.data(), polled.size(), 100);
    std::string ignored;
    if (polled.front().revents != 0 && read_some(STDIN_FILENO, ignored) <= 0) {
        throw std::runtime_error("gpuvm has gone away");
    }
}

/// Why a worker that has ended gave no record.
protocol::Fault why_silent(const Worker::News& news) {
    return news.fault.value_or(protocol::Fault{protocol::FaultKind::crashed, "the worker process ended early"});
}

protocol::Cuda find_devices(const SuiteOptions& options) {
    Worker worker([](const Worker::Emit& emit) { emit(survey_cuda()); }, options.check_timeout);
    std::optional<protocol::Cuda> cuda;
    while (true) {
        wait_for({worker.fd()}, options);
        const Worker::News news = worker.news();
        if (!news.records.empty()) {
            cuda = std::get<protocol::Cuda>(news.records.front());
        }
        if (news.ended) {
            return cuda.value_or(protocol::Cuda{{}, why_silent(news)});
        }
    }
}

/// A worker's job. It makes each context once.
void run_tasks(const std::deque<Task>& tasks, const Worker::Emit& emit) {
    std::map<std::size_t, Gpu> gpus;
    const auto gpu = [&](std::size_t ordinal) -> Gpu& { return gpus.try_emplace(ordinal, ordinal).first->second; };
    for (const Task& task : tasks) {
        protocol::Outcome outcome;
        try {
            if (task.check == Check::device_query) {
                device_query(gpu(task.device), outcome);
            } else if (task.check == Check::vector_add) {
                vector_add(gpu(task.device), outcome);
            } else if (task.peer) {
                p2p(gpu(task.device), gpu(*task.peer), outcome);
            } else {
                outcome.skipped = "there is only one GPU";
            }
        } catch (const Failure& failure) {
            outcome.fault = failure.fault();
        }
        emit(protocol::Result{task, outcome});
        if (outcome.fault && outcome.fault->kind == protocol::FaultKind::cuda_error) {
            return; // Many CUDA errors stick to the process, so the rest goes to a new one.
        }
    }
}

/// Tasks that run one after another. When the worker is lost, the task that it was on fails and a new worker goes on.
class Lane {
public:
    void add(const Task& task) { tasks_.push_back(task); }
    /// Empty when the lane has finished.
    [[nodiscard]] std::optional<int> fd() const { return worker_ ? std::optional(worker_->fd()) : std::nullopt; }

    void advance(Duration patience) {
        if (worker_) {
            take(worker_->news());
        }
        if (!worker_ && !tasks_.empty()) {
            answered_ = false;
            worker_.emplace([this](const Worker::Emit& emit) { run_tasks(tasks_, emit); }, patience);
        }
    }

private:
    void take(const Worker::News& news) {
        for (const protocol::Record& record : news.records) {
            report(record);
            tasks_.pop_front();
            answered_ = true;
        }
        if (!news.ended) {
            return;
        }
        worker_.reset();
        if (!tasks_.empty() && (news.fault || !answered_)) {
            report(protocol::Result{tasks_.front(), {.fault = why_silent(news)}});
            tasks_.pop_front();
        }
    }

    std::deque<Task> tasks_;
    std::optional<Worker> worker_;
    bool answered_ = false;
};

void run_side_by_side(std::deque<Lane>& lanes, const SuiteOptions& options) {
    while (true) {
        std::vector<int> busy;
        for (Lane& lane : lanes) {
            lane.advance(options.check_timeout);
            if (const auto fd = lane.fd()) {
                busy.push_back(*fd);
            }
        }
        if (busy.empty()) {
            return;
        }
        wait_for(busy, options);
    }
}

} // namespace

void run_suite(const SuiteOptions& options) {
    report(survey_system());
    const protocol::Cuda cuda = find_devices(options);
    report(cuda);

    // Peer transfers share links and memory, so they wait for the rest, and for each other.
    std::deque<Lane> per_gpu(cuda.devices.size());
    std::deque<Lane> pairs(1);
    for (const Task& task : protocol::tasks_for(cuda.devices.size())) {
        (task.peer ? pairs.front() : per_gpu[task.device]).add(task);
    }
    run_side_by_side(per_gpu, options);
    run_side_by_side(pairs, options);
    report(protocol::End{});
}

} // namespace gpuvm::probe
