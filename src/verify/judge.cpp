#include "gpuvm/verify/judge.hpp"

#include "gpuvm/verify/causes.hpp"
#include "gpuvm/verify/guest_pci.hpp"
#include "gpuvm/verify/health.hpp"
#include "gpuvm/verify/link.hpp"
#include "gpuvm/verify/rates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

namespace gpuvm {
namespace {

using protocol::Check;

// A context takes up to a fifth of a small card.
constexpr double least_percent_of_memory = 75;

protocol::Metrics facts_of(const Survey& survey, const protocol::CudaDevice& device) {
    constexpr std::array<const char*, 3> modes{"default", "exclusive", "prohibited"};
    protocol::Names features;
    for (const protocol::Feature feature : protocol::all_features()) {
        if (has_feature(device, feature)) {
            features.emplace_back(name_of(feature));
        }
    }
    protocol::Metrics metrics{{"name", device.name},
                              {"uuid", device.uuid},
                              {"compute_capability", device.capability.str()},
                              {"sms", std::int64_t{device.multiprocessors}},
                              {"memory_bytes", device.memory_bytes},
                              {"features", features},
                              {"compute_mode", modes.at(static_cast<std::size_t>(device.mode))}};
    const auto put = [&](const char* name, const auto& answer) {
        if (answer) {
            metrics[name] = *answer;
        }
    };
    const auto& module = survey.system.modules.version;
    put("driver_version", module ? module : survey.management.driver_version);
    put("mps", device.mps);
    if (const auto cores = cores_per_multiprocessor(device.capability)) {
        metrics["cuda_cores"] = std::int64_t{*cores} * device.multiprocessors;
    }
    if (survey.cuda.version) {
        metrics["cuda_version"] = survey.cuda.version->str();
    }
    if (!survey.management.gpus.empty()) {
        metrics["mig"] = survey.management.of(device.address).mig;
    }
    return metrics;
}

class Judge {
public:
    Judge(const ProbeReport& report, const Criteria& criteria, const std::optional<Expectation>& expectation)
        : report_(report), survey_(report.survey), criteria_(criteria), expectation_(expectation) {}

    Verdict run() {
        if (expectation_ && report_.has_system) {
            match_given_gpus();
        }
        list_gpus();
        if (survey_.cuda.devices.empty()) {
            fail_without_devices();
        } else {
            judge_visibility();
            judge_tasks();
        }
        if (!expectation_ && report_.has_system && asks_for(Check::guest_pci)) {
            const std::vector<CheckResult> own = check_own_gpus(survey_);
            verdict_.checks.insert(verdict_.checks.end(), own.begin(), own.end());
        }
        for (const Check check : criteria_.skipped) {
            verdict_.checks.push_back({.name = name_of(check), .skipped = "left out by --skip"});
        }
        judge_rates(verdict_);
        judge_criteria();
        trace_causes(verdict_.checks);
        return verdict_;
    }

private:
    [[nodiscard]] bool asks_for(Check check) const { return criteria_.suite.checks.contains(check); }

    /// Also under `--skip guest-pci`, since the match is what gives a GPU its host address.
    void match_given_gpus() {
        given_checks_ = check_given_gpus(*expectation_, survey_);
        for (std::size_t index = 0; index < given_checks_.size(); ++index) {
            const GpuName& name = given_checks_[index].gpu;
            const PciDevice& given = (*expectation_)[index].gpu;
            if (name.guest && given.is_nvidia_gpu()) {
                names_[*name.guest] = name;
                host_links_[*name.guest] = name.host ? given.link : std::nullopt;
            }
        }
        // A card that is missing altogether is no less so for the check being left out.
        std::copy_if(given_checks_.begin(), given_checks_.end(), std::back_inserter(verdict_.checks),
                     [&](const CheckResult& check) { return asks_for(Check::guest_pci) || !check.gpu.guest; });
    }

    [[nodiscard]] GpuName name_at(PciAddress address) const {
        const auto found = std::find_if(names_.begin(), names_.end(),
                                        [&](const auto& entry) { return protocol::same_gpu(entry.first, address); });
        return found != names_.end() ? found->second : GpuName{address};
    }

    void list_gpus() {
        for (const protocol::CudaDevice& device : survey_.cuda.devices) {
            const bool is_shared = survey_.management.of(device.address).processes > 0;
            const TestedGpu gpu{name_at(device.address), device, is_shared && !criteria_.suite.despite_use};
            verdict_.gpus.push_back(gpu);
            if (gpu.in_use) {
                verdict_.warnings.push_back(as_warning(
                    {codes::gpu_in_use, "the rates of " + gpu.name.str() + " are not judged",
                     "another process is using that GPU", "verify again when it is idle, or pass --force gpu-in-use"}));
            }
            if (expectation_ && !names_.contains(*gpu.name.guest)) {
                verdict_.warnings.push_back(
                    as_warning({codes::extra_gpu, fmt::format("CUDA also sees '{}'", device.name),
                                "it is none of the NVIDIA GPUs that the domain was given",
                                "none needed for a vGPU; otherwise check that this is the right guest"}));
            }
        }
    }

    /// A card that is absent, or lacks a BAR, explains why CUDA finds no GPU. It does not explain a missing library.
    [[nodiscard]] Finding why_no_devices() const {
        Finding diagnosis = diagnose_no_cuda(survey_, names_);
        const auto earlier = std::find_if(given_checks_.begin(), given_checks_.end(),
                                          [](const CheckResult& check) { return check.failure.has_value(); });
        const bool has_library = !survey_.cuda.fault || survey_.cuda.fault->kind != protocol::FaultKind::no_library;
        const bool is_symptom = diagnosis.code == codes::gpu_missing || diagnosis.code == codes::driver_missing;
        return earlier != given_checks_.end() && has_library && is_symptom ? *earlier->failure : diagnosis;
    }

    /// The start of CUDA is `device-query`'s to report, whichever check needed it.
    void fail_without_devices() {
        if (report_.breakdown || criteria_.suite.checks != std::set{Check::guest_pci}) {
            verdict_.checks.push_back(
                {.name = name_of(Check::device_query), .failure = report_.breakdown.value_or(why_no_devices())});
        }
        for (const Check check : criteria_.suite.checks) {
            if (check > Check::device_query) {
                verdict_.checks.push_back({.name = name_of(check), .skipped = "device-query found no GPU to test"});
            }
        }
    }

    void fail_unseen(const GpuName& name, const Finding& diagnosis) {
        const auto earlier = std::find_if(given_checks_.begin(), given_checks_.end(), [&](const CheckResult& check) {
            return check.gpu == name && check.failure && check.failure->code == codes::bar_unassigned;
        });
        verdict_.checks.push_back({.name = name_of(Check::device_query),
                                   .gpu = name,
                                   .failure = earlier != given_checks_.end() ? earlier->failure : diagnosis});
    }

    void judge_visibility() {
        const std::vector<protocol::GuestDevice> on_bus = gpus_for_cuda(survey_, expectation_.has_value());
        for (const protocol::GuestDevice& gpu : on_bus) {
            if (const GpuName name = name_at(gpu.identity.address); !survey_.cuda_sees(gpu.identity.address)) {
                fail_unseen(name, diagnose_unseen(survey_, gpu, name.str()));
            }
        }
        // Some sandboxes show no PCI bus.
        for (const protocol::ManagedGpu& gpu : survey_.management.gpus) {
            if (on_bus.empty() && gpu.mig && !gpu.instance) {
                fail_unseen({gpu.address}, no_instance(gpu.address.str()));
            }
        }
    }

    [[nodiscard]] LinkFacts link_of(PciAddress gpu) const {
        if (expectation_) {
            const auto found = host_links_.find(gpu);
            const auto link = found != host_links_.end() ? found->second : std::nullopt;
            return {link, link ? link->slot_width : std::nullopt};
        }
        const auto& pci = survey_.system.pci;
        const auto found = std::find_if(pci.begin(), pci.end(), [&](const protocol::GuestDevice& one) {
            return protocol::same_gpu(one.identity.address, gpu);
        });
        return {{}, found != pci.end() ? found->slot_width : std::nullopt};
    }

    void judge_metrics(const TestedGpu& gpu, CheckResult& check) const {
        if (check.is(Check::health)) {
            judge_health(check, survey_.management.of(gpu.device.address).processes > 0);
        } else if (check.is(Check::burn)) {
            judge_burn(check);
        } else if (check.is(Check::host_transfer)) {
            judge_link(check, link_of(*gpu.name.guest), !gpu.in_use);
            if (check.failure && criteria_.despite_link) {
                check.warn(*std::exchange(check.failure, std::nullopt));
            }
        } else if (const auto tested = protocol::number(check.metrics, "sms_tested");
                   tested && tested < gpu.device.multiprocessors) {
            check.warn({codes::unchecked, "not every SM of " + gpu.name.str() + " was tested",
                        fmt::format("the kernels ran on {:.0f} of {}", *tested, gpu.device.multiprocessors),
                        "verify again without MPS, when the GPU is idle"});
        } else if (const auto share = protocol::number(check.metrics, "percent_of_memory");
                   share && share < least_percent_of_memory) {
            check.warn({codes::unchecked, "much of the memory of " + gpu.name.str() + " was not tested",
                        fmt::format("only {:.0f}% of it could be had", *share), "verify again when the GPU is idle"});
        }
    }

    [[nodiscard]] CheckResult row_for(const TaskReport& entry) const {
        const protocol::Task& task = entry.task;
        const bool takes_all = task.check == Check::multi_gpu && !task.peer && verdict_.gpus.size() > 1;
        CheckResult check{.name = name_of(task.check), .loopback = task.is_loopback(), .samples = entry.samples};
        check.gpu = takes_all ? GpuName() : verdict_.gpus.at(task.device).name;
        check.peer = task.peer ? verdict_.gpus.at(*task.peer).name : GpuName();
        if (!entry.outcome) {
            return check;
        }
        const protocol::Outcome& outcome = *entry.outcome;
        const TestedGpu& gpu = verdict_.gpus[task.device];
        check.metrics = task.check == Check::device_query ? facts_of(survey_, gpu.device) : outcome.metrics;
        check.seconds = outcome.seconds;
        if (outcome.fault) {
            if (takes_all && outcome.fault->device) {
                check.gpu = verdict_.gpus.at(*outcome.fault->device).name;
            }
            check.fail(diagnose_fault(survey_, check.label(), *outcome.fault));
            if (outcome.fault->in_setup && gpu.device.mode == protocol::ComputeMode::prohibited) {
                check.failure->cause += "; its compute mode is 'prohibited'";
                check.failure->fix = "run 'nvidia-smi -c DEFAULT' there as root";
            }
        } else if (outcome.skipped) {
            check.skipped = outcome.skipped;
        } else {
            judge_metrics(gpu, check);
        }
        return check;
    }

    /// A report that breaks off fails the check that was running, or else the first without a result.
    void judge_tasks() {
        const std::vector<TaskReport>& tasks = report_.tasks;
        auto broken =
            std::find_if(tasks.begin(), tasks.end(), [](const auto& one) { return one.begun && !one.outcome; });
        if (broken == tasks.end()) {
            broken = std::find_if(tasks.begin(), tasks.end(), [](const auto& one) { return !one.outcome; });
        }
        for (auto entry = tasks.begin(); entry != tasks.end(); ++entry) {
            CheckResult& check = verdict_.checks.emplace_back(row_for(*entry));
            if (entry == broken) {
                check.failure = report_.breakdown;
            } else if (!entry->outcome) {
                check.skipped = "the report broke off before it";
            }
        }
        if (report_.breakdown && broken == tasks.end()) {
            verdict_.checks.push_back({.name = name_of(Check::device_query), .failure = report_.breakdown});
        }
    }

    void judge_criteria() {
        if (criteria_.baseline) {
            judge_against(*criteria_.baseline, verdict_);
        }
        for (const Requirement& requirement : criteria_.requirements) {
            verdict_.checks.push_back(judge_requirement(requirement, survey_, verdict_));
        }
        if (!verdict_.passed() && !verdict_.has_failure()) {
            verdict_.checks.push_back(
                {.name = require_row,
                 .failure = Finding{codes::nothing_proved, "no CUDA check passed", "each was skipped, or not asked for",
                                    "add one that always runs, such as --check device-query"}});
        }
    }

    const ProbeReport& report_;
    const Survey& survey_;
    const Criteria& criteria_;
    const std::optional<Expectation>& expectation_;
    std::vector<CheckResult> given_checks_;
    // By guest address, for the NVIDIA GPUs that the domain was given.
    std::map<PciAddress, GpuName> names_;
    std::map<PciAddress, std::optional<Link>> host_links_;
    Verdict verdict_;
};

} // namespace

Verdict judge(const ProbeReport& report, const Criteria& criteria, const std::optional<Expectation>& expectation) {
    return Judge(report, criteria, expectation).run();
}

} // namespace gpuvm
