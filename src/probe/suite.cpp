#include "probe/suite.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "probe/kernel_log_reader.hpp"
#include "probe/mig.hpp"
#include "probe/system_facts.hpp"
#include "probe/worker_supervisor.hpp"

#include <unistd.h>

#include <deque>
#include <numeric>

namespace gpuvm::probe {
namespace {

using protocol::Check;
using protocol::FaultKind;
using protocol::Task;

// A GPU that hangs this often, alone or with a peer, would only add a deadline for each further task.
constexpr int most_hangs = 3;

void report(const protocol::Record& record) {
    if (!write_all(STDOUT_FILENO, protocol::encode(record))) {
        throw errno_error("write the report");
    }
}

class Run {
public:
    Run(const protocol::Suite& suite, bool watch_input) : suite_(suite), supervisor_(suite, watch_input) {}

    void survey() {
        supervisor_.give(WorkerSupervisor::surveyor, {});
        cuda_ = survey_through(0);
        forget_own_processes();
        const auto uuids = one_uuid_for_each_card(management_, cuda_, variable("CUDA_VISIBLE_DEVICES"));
        if (needs_confinement(management_, cuda_, uuids.size())) {
            confine_testers(uuids);
        }
        read_health_of_unseen();
        for (const protocol::CudaDevice& device : cuda_.devices) {
            supervisor_.add_gpu(device.address);
        }
        protocol::System system = read_system_facts(cuda_);
        system.kernel_log = log_.earlier();
        report(system);
        report(management_);
        report(cuda_);
    }

    void test() {
        start_watching();
        // `memory` comes before `concurrency`, whose second process takes some of it.
        side_by_side({Check::device_query, Check::vector_add, Check::memory, Check::compute, Check::unified_memory,
                      Check::concurrency});
        // These share links and host memory, and would disturb each other's figures.
        one_by_one({Check::host_transfer});
        jointly({Check::p2p, Check::multi_gpu});
        side_by_side({Check::burn});
        side_by_side({Check::health});
        report(protocol::End{log_.later()});
    }

private:
    struct Lane {
        std::deque<Task> tasks;
        /// Of its first task, while that runs.
        std::optional<Clock::time_point> start = {};
    };

    /// Also takes NVML's survey, which must be over before there is a context for it to count.
    protocol::Cuda survey_through(WorkerSupervisor::Member tester) {
        protocol::Cuda cuda;
        supervisor_.give(tester, {});
        while (supervisor_.is_busy()) {
            for (const auto& [member, record] : supervisor_.wait()) {
                if (const auto* management = std::get_if<protocol::Management>(&record)) {
                    management_ = *management;
                } else if (const auto* found = std::get_if<protocol::Cuda>(&record)) {
                    cuda = *found;
                } else if (member == tester) {
                    cuda.fault = std::get<protocol::Result>(record).outcome.fault;
                } else {
                    management_.broke_down = true;
                }
            }
        }
        return cuda;
    }

    /// Under MPS, the tester may be a client from the moment that it starts CUDA.
    void forget_own_processes() {
        for (protocol::ManagedGpu& gpu : management_.gpus) {
            if (gpu.users) {
                std::erase_if(*gpu.users,
                              [&](const protocol::GpuProcess& one) { return supervisor_.has_process(one.pid); });
            }
        }
    }

    /// Leaves one device of each card in the list, and each tester with only its own instance, or only the whole cards.
    void confine_testers(const std::vector<std::string>& uuids) {
        cuda_.devices.clear();
        for (const std::string& uuid : uuids) {
            const WorkerSupervisor::Member tester = cuda_.devices.size();
            supervisor_.confine(tester, uuid);
            const protocol::Cuda alone = survey_through(tester);
            if (!alone.devices.empty()) {
                cuda_.devices.push_back(alone.devices.front());
            }
            cuda_.fault = cuda_.fault ? cuda_.fault : alone.fault;
        }
        if (!cuda_.devices.empty()) {
            cuda_.fault.reset();
        }
        // A tester that has just surveyed knows its GPU as the first. A new one numbers the GPUs as the tasks do.
        std::vector<WorkerSupervisor::Member> testers(uuids.size());
        std::iota(testers.begin(), testers.end(), 0);
        supervisor_.dismiss(testers);
        if (!cuda_.devices.empty() && !is_instance(0)) {
            // The first tester runs the checks between GPUs.
            std::vector<std::string> whole_cards;
            for (std::size_t gpu = 0; gpu < cuda_.devices.size() && !is_instance(gpu); ++gpu) {
                whole_cards.push_back(cuda_.devices[gpu].uuid);
            }
            supervisor_.confine(0, join(whole_cards, ","));
        }
    }

    [[nodiscard]] bool is_instance(std::size_t gpu) const { return management_.is_under_mig(cuda_.devices[gpu]); }

    /// NVML may know why CUDA lacks a card that the driver has started.
    void read_health_of_unseen() {
        if (management_.gpus.size() <= cuda_.devices.size()) {
            return;
        }
        supervisor_.give(WorkerSupervisor::surveyor, {.wants_health = true});
        for (const WorkerSupervisor::Reply& reply : supervisor_.wait()) {
            if (const auto* again = std::get_if<protocol::Management>(&reply.record)) {
                for (protocol::ManagedGpu& gpu : management_.gpus) {
                    gpu.health = again->of(gpu.address).health;
                }
            }
        }
    }

    /// A watcher that is lost stays lost, since a new one would take what the run did for how things were before.
    void start_watching() {
        for (const Task& task : tasks_of({Check::health})) {
            supervisor_.give(WorkerSupervisor::watcher(task.device), {});
        }
        while (supervisor_.is_busy()) {
            for (const auto& [member, record] : supervisor_.wait()) {
                if (const auto& fault = std::get<protocol::Result>(record).outcome.fault) {
                    lost_watchers_[member] = *fault;
                }
            }
        }
    }

    [[nodiscard]] std::deque<Task> tasks_of(const std::vector<Check>& checks) const {
        const std::vector<Task> all = protocol::tasks_for(suite_, cuda_.devices.size());
        std::deque<Task> tasks;
        for (const Check check : checks) {
            std::copy_if(all.begin(), all.end(), std::back_inserter(tasks),
                         [&](const Task& task) { return task.check == check; });
        }
        return tasks;
    }

    void side_by_side(const std::vector<Check>& checks) {
        std::vector<Lane> lanes(cuda_.devices.size());
        for (const Task& task : tasks_of(checks)) {
            lanes[task.device].tasks.push_back(task);
        }
        work_through(lanes);
    }

    void one_by_one(const std::vector<Check>& checks) {
        std::vector<Lane> lanes{{tasks_of(checks)}};
        work_through(lanes);
    }

    /// The first tester takes every GPU. One in exclusive mode allows one process, so the others leave first.
    void jointly(const std::vector<Check>& checks) {
        if (cuda_.devices.size() < 2 || tasks_of(checks).empty()) {
            return one_by_one(checks);
        }
        std::vector<WorkerSupervisor::Member> others(cuda_.devices.size() - 1);
        std::iota(others.begin(), others.end(), 1);
        supervisor_.dismiss(others);
        one_by_one(checks);
        if (suite_.checks.contains(Check::burn)) {
            supervisor_.dismiss({0});
        }
    }

    static WorkerSupervisor::Member member_for(const Task& task) {
        if (task.check == Check::health) {
            return WorkerSupervisor::watcher(task.device);
        }
        return task.is_joint() ? 0 : task.device;
    }

    [[nodiscard]] std::set<std::size_t> gpus_of(const Task& task) const {
        std::set<std::size_t> gpus{task.device, task.peer.value_or(task.device)};
        for (std::size_t gpu = 0; task.check == Check::multi_gpu && !task.peer && gpu < cuda_.devices.size(); ++gpu) {
            gpus.insert(gpu);
        }
        return gpus;
    }

    /// Why a task is not worth starting.
    std::optional<std::string> excuse(const Task& task) {
        if (task.is_joint() && !task.is_loopback()) {
            if (cuda_.devices.size() == 1) {
                return "there is only one GPU";
            }
            if (std::ranges::any_of(gpus_of(task), [&](std::size_t gpu) { return is_instance(gpu); })) {
                return "MIG is on, and CUDA has no peer access under MIG";
            }
        }
        for (const std::size_t gpu : task.check != Check::health ? gpus_of(task) : std::set<std::size_t>()) {
            if (unusable_.contains(gpu)) {
                return "an earlier check could not set the GPU up";
            }
            if (hangs_[gpu] >= most_hangs) {
                return "the GPU has hung in three checks";
            }
        }
        const bool takes_the_gpu = task.check == Check::memory || task.check == Check::burn;
        return takes_the_gpu && !suite_.despite_use ? management_.why_busy(cuda_.devices[task.device]) : std::nullopt;
    }

    void start_next(Lane& lane) {
        while (!lane.start && !lane.tasks.empty()) {
            const Task task = lane.tasks.front();
            if (const auto reason = excuse(task)) {
                report(protocol::Result{task, {.skipped = reason}});
                lane.tasks.pop_front();
                continue;
            }
            report(protocol::Begun{task});
            lane.start = Clock::now();
            if (const auto lost = lost_watchers_.find(member_for(task)); lost != lost_watchers_.end()) {
                take(lane, protocol::Result{task, {.fault = lost->second}});
            } else {
                supervisor_.give(member_for(task),
                                 {task, management_.of(cuda_.devices[task.device].address).has_graphics});
            }
        }
    }

    void learn_from(const Task& task, protocol::Fault& fault) {
        fault.device = task.is_joint() ? fault.device : std::nullopt;
        fault.in_setup = fault.in_setup || task.check == Check::device_query;
        if (fault.in_setup) {
            unusable_.insert(fault.device.value_or(task.device));
        }
        for (const std::size_t gpu : gpus_of(task)) {
            hangs_[gpu] += fault.kind == FaultKind::timed_out ? 1 : 0;
        }
        // Many CUDA errors stick to the process, and a crash may have been its partner's.
        if (fault.kind == FaultKind::cuda_error || fault.kind == FaultKind::crashed) {
            supervisor_.dismiss({member_for(task)});
        }
    }

    void take(Lane& lane, const protocol::Record& record) {
        const Task task = lane.tasks.front();
        if (const auto* sample = std::get_if<protocol::Sample>(&record)) {
            return report(protocol::Sample{task, sample->metrics});
        }
        protocol::Outcome outcome = std::get<protocol::Result>(record).outcome;
        outcome.seconds = static_cast<double>(std::chrono::round<Duration>(Clock::now() - *lane.start).count()) / 1e3;
        if (outcome.fault) {
            learn_from(task, *outcome.fault);
        }
        report(protocol::Result{task, outcome});
        lane.tasks.pop_front();
        lane.start.reset();
    }

    void work_through(std::vector<Lane>& lanes) {
        while (true) {
            for (Lane& lane : lanes) {
                start_next(lane);
            }
            if (!supervisor_.is_busy()) {
                return;
            }
            for (const WorkerSupervisor::Reply& reply : supervisor_.wait()) {
                const auto is_its = [&](const Lane& lane) {
                    return lane.start && member_for(lane.tasks.front()) == reply.member;
                };
                take(*std::find_if(lanes.begin(), lanes.end(), is_its), reply.record);
            }
        }
    }

    const protocol::Suite& suite_;
    WorkerSupervisor supervisor_;
    LogReader log_;
    protocol::Management management_;
    protocol::Cuda cuda_;
    std::set<std::size_t> unusable_;
    std::map<std::size_t, int> hangs_;
    std::map<WorkerSupervisor::Member, protocol::Fault> lost_watchers_;
};

} // namespace

void run_suite(const protocol::Suite& suite, bool watch_input) {
    report(protocol::Start{});
    Run run(suite, watch_input);
    run.survey();
    run.test();
}

} // namespace gpuvm::probe
