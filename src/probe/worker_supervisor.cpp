#include "probe/worker_supervisor.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

namespace gpuvm::probe {

WorkerSupervisor::~WorkerSupervisor() {
    for (const auto& [member, child] : children_) {
        child.kill();
    }
}

void WorkerSupervisor::confine(Member member, const std::string& uuids) {
    dismiss({member});
    confinement_[member] = uuids;
}

bool WorkerSupervisor::has_process(unsigned pid) const {
    return std::ranges::any_of(children_,
                               [&](const auto& entry) { return entry.second.pid() == static_cast<pid_t>(pid); });
}

void WorkerSupervisor::give(Member member, const Order& order) {
    const auto job = [&](const Child::Line& line) {
        if (confinement_.contains(member)) {
            setenv("CUDA_VISIBLE_DEVICES", confinement_[member].c_str(), 1);
        }
        if (member < surveyor) {
            serve_as_tester(suite_, addresses_, line);
        } else if (member == surveyor) {
            serve_as_surveyor(line);
        } else {
            serve_as_watcher(addresses_.at(member - watcher(0)), line);
        }
    };
    children_.try_emplace(member, job, Child::Role::leader).first->second.send(order);
    deadlines_[member] = {order.task ? suite_.patience(order.task->check) : suite_.check_timeout, Clock::now()};
}

void WorkerSupervisor::dismiss(const std::vector<Member>& members) {
    for (const Member member : members) {
        if (const auto found = children_.find(member); found != children_.end()) {
            found->second.kill();
        }
    }
    for (const Member member : members) {
        children_.erase(member);
        deadlines_.erase(member);
    }
}

void WorkerSupervisor::collect(Member member, std::vector<Reply>& replies) {
    Child::News news = children_.at(member).news();
    Deadline& deadline = deadlines_.at(member);
    bool answered = false;
    for (protocol::Record& record : news.records) {
        deadline.last_heard = Clock::now();
        answered = !std::holds_alternative<protocol::Sample>(record);
        replies.push_back({member, std::move(record)});
    }
    std::optional<protocol::Fault> loss = news.death;
    if (!loss && Clock::now() >= deadline.last_heard + deadline.patience) {
        loss = {protocol::FaultKind::timed_out, "it gave no result within " + format_duration(deadline.patience)};
    }
    if (answered) {
        deadlines_.erase(member);
    } else if (loss) {
        replies.push_back({member, protocol::Result{{}, {.fault = loss}}});
    }
    if (news.death || (loss && !answered)) {
        dismiss({member});
    }
}

std::vector<WorkerSupervisor::Reply> WorkerSupervisor::wait() {
    constexpr int deadline_precision_ms = 100;
    std::vector<Reply> replies;
    while (replies.empty()) {
        std::vector<pollfd> polled{{watch_input_ ? STDIN_FILENO : -1, POLLIN, 0}};
        std::vector<Member> busy;
        for (const auto& [member, deadline] : deadlines_) {
            polled.push_back({children_.at(member).fd(), POLLIN, 0});
            busy.push_back(member);
        }
        poll(polled.data(), polled.size(), deadline_precision_ms);
        std::string ignored;
        if (polled.front().revents != 0 && read_some(STDIN_FILENO, ignored) <= 0) {
            throw std::runtime_error("gpuvm has gone away");
        }
        for (const Member member : busy) {
            collect(member, replies);
        }
    }
    return replies;
}

} // namespace gpuvm::probe
