#include "probe/worker_supervisor.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

namespace gpuvm::probe {

WorkerSupervisor::~WorkerSupervisor() {
    for (const auto& [worker, child] : children_) {
        child.kill();
    }
}

void WorkerSupervisor::restrict_devices(WorkerId worker, const std::string& uuids) {
    stop({worker});
    visible_devices_[worker] = uuids;
}

bool WorkerSupervisor::has_process(unsigned pid) const {
    return std::ranges::any_of(children_,
                               [&](const auto& entry) { return entry.second.pid() == static_cast<pid_t>(pid); });
}

void WorkerSupervisor::send(WorkerId worker, const WorkerRequest& request) {
    const auto body = [&](const ChildProcess::Channel& channel) {
        if (visible_devices_.contains(worker)) {
            setenv("CUDA_VISIBLE_DEVICES", visible_devices_[worker].c_str(), 1);
        }
        if (worker < nvml_worker) {
            run_cuda_worker(suite_, addresses_, channel);
        } else if (worker == nvml_worker) {
            run_nvml_worker(channel);
        } else {
            run_health_monitor(addresses_.at(worker - health_monitor(0)), channel);
        }
    };
    children_.try_emplace(worker, body, ChildProcess::Role::group_leader).first->second.send(request);
    deadlines_[worker] = {request.task ? suite_.time_limit(request.task->check) : suite_.check_timeout, Clock::now()};
}

void WorkerSupervisor::stop(const std::vector<WorkerId>& workers) {
    for (const WorkerId worker : workers) {
        if (const auto found = children_.find(worker); found != children_.end()) {
            found->second.kill();
        }
    }
    for (const WorkerId worker : workers) {
        children_.erase(worker);
        deadlines_.erase(worker);
    }
}

void WorkerSupervisor::collect(WorkerId worker, std::vector<Reply>& replies) {
    ChildProcess::Output output = children_.at(worker).read_output();
    Deadline& deadline = deadlines_.at(worker);
    bool answered = false;
    for (protocol::Record& record : output.records) {
        deadline.last_reply = Clock::now();
        answered = !std::holds_alternative<protocol::Sample>(record);
        replies.push_back({worker, std::move(record)});
    }
    std::optional<protocol::Fault> failure = output.exit_fault;
    if (!failure && Clock::now() >= deadline.last_reply + deadline.limit) {
        failure = {protocol::FaultKind::timed_out,
                   "the worker process gave no result within " + format_duration(deadline.limit)};
    }
    if (answered) {
        deadlines_.erase(worker);
    } else if (failure) {
        replies.push_back({worker, protocol::Result{{}, {.fault = failure}}});
    }
    if (output.exit_fault || (failure && !answered)) {
        stop({worker});
    }
}

std::vector<WorkerSupervisor::Reply> WorkerSupervisor::wait() {
    constexpr int deadline_precision_ms = 100;
    std::vector<Reply> replies;
    while (replies.empty()) {
        std::vector<pollfd> polled{{watch_input_ ? STDIN_FILENO : -1, POLLIN, 0}};
        std::vector<WorkerId> busy;
        for (const auto& [worker, deadline] : deadlines_) {
            polled.push_back({children_.at(worker).fd(), POLLIN, 0});
            busy.push_back(worker);
        }
        poll(polled.data(), polled.size(), deadline_precision_ms);
        std::string ignored;
        if (polled.front().revents != 0 && read_some(STDIN_FILENO, ignored) <= 0) {
            throw std::runtime_error("the connection to gpuvm has closed");
        }
        for (const WorkerId worker : busy) {
            collect(worker, replies);
        }
    }
    return replies;
}

} // namespace gpuvm::probe
