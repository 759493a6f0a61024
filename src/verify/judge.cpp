#include "verify/judge.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/verify/rates.hpp"
#include "verify/device_query.hpp"
#include "verify/diagnosis/causes.hpp"
#include "verify/diagnosis/hidden_gpus.hpp"
#include "verify/diagnosis/missing_gpus.hpp"
#include "verify/diagnosis/share.hpp"
#include "verify/guest_pci.hpp"
#include "verify/health/health.hpp"
#include "verify/health/pcie_link.hpp"
#include "verify/untested.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace gpuvm {
namespace {

using protocol::Check;

constexpr const char* verify_when_idle = "verify again when the GPU is idle, or pass --force gpu-in-use";

/// Builds the verdict for one report.
class Judge {
public:
    Judge(const ProbeReport& report, const Criteria& criteria, const std::optional<Expectation>& expectation)
        : report_(report), facts_(report.facts), criteria_(criteria), expectation_(expectation) {
        facts_.is_domain = expectation.has_value();
    }

    Verdict run() {
        judge_share();
        if (expectation_ && report_.has_system) {
            match_attached_gpus();
        }
        list_gpus();
        if (facts_.cuda.devices.empty()) {
            fail_without_devices();
        } else {
            judge_visibility();
            judge_tasks();
        }
        if (facts_.is_share && is_selected(Check::guest_pci)) {
            verdict_.checks.push_back({.name = name_of(Check::guest_pci), .skipped = "a share is no PCI device"});
        } else if (!expectation_ && report_.has_system && is_selected(Check::guest_pci)) {
            const std::vector<CheckResult> own = check_local_gpus(facts_);
            verdict_.checks.insert(verdict_.checks.end(), own.begin(), own.end());
        }
        for (const Check check : criteria_.skipped) {
            verdict_.checks.push_back({.name = name_of(check), .skipped = "left out by --skip"});
        }
        judge_rates(verdict_);
        judge_criteria();
        link_failures_to_causes(verdict_.checks);
        verdict_.untested = list_untested(verdict_, facts_, criteria_);
        return verdict_;
    }

private:
    [[nodiscard]] bool is_selected(Check check) const { return criteria_.suite.checks.contains(check); }

    /// Decides whether this is the verdict on a share. For a domain only the host says so, never the guest. If the
    /// guest's CUDA is not what the host gave it, none of its results count.
    void judge_share() {
        const bool has_attached_gpu =
            expectation_ && std::ranges::any_of(*expectation_, [](const auto& one) { return one.gpu.is_nvidia_gpu(); });
        facts_.is_share = expectation_ ? criteria_.share && !has_attached_gpu
                                       : facts_.cuda.share || facts_.system.is_set_up_for_share;
        verdict_.is_share = facts_.is_share;
        if (facts_.is_share) {
            facts_.system = {.pci = expectation_ ? facts_.system.pci : std::vector<protocol::GuestDevice>(),
                             .visible_devices = facts_.system.visible_devices};
            facts_.log_during_checks.reset();
            share_fault_ = find_share_fault(facts_, criteria_.share);
        } else if (facts_.cuda.share) {
            share_fault_ = unexpected_share(facts_, has_attached_gpu);
        }
        if (share_fault_) {
            facts_.cuda.devices.clear();
            facts_.management = {};
        }
    }

    /// Matches the domain's GPUs with the guest's PCI devices. This runs even under `--skip guest-pci`, since the match
    /// gives a GPU its host address.
    void match_attached_gpus() {
        guest_pci_rows_ = check_attached_gpus(*expectation_, facts_);
        for (std::size_t index = 0; index < guest_pci_rows_.size(); ++index) {
            const GpuName& name = guest_pci_rows_[index].gpu;
            const PciDevice& given = (*expectation_)[index].gpu;
            if (name.guest && given.is_nvidia_gpu()) {
                names_[*name.guest] = name;
                attached_gpus_[*name.guest] = &(*expectation_)[index];
            }
        }
        // A card that is missing from the guest fails even if `guest-pci` was left out.
        std::copy_if(guest_pci_rows_.begin(), guest_pci_rows_.end(), std::back_inserter(verdict_.checks),
                     [&](const CheckResult& check) { return is_selected(Check::guest_pci) || !check.gpu.guest; });
    }

    [[nodiscard]] GpuName name_at(PciAddress address) const {
        if (facts_.is_share) {
            for (const PciAddress gpu : criteria_.share ? criteria_.share->gpus : std::vector<PciAddress>()) {
                if (protocol::same_gpu(address, gpu)) {
                    return {.host = gpu};
                }
            }
            return {.host = address};
        }
        const auto found = std::find_if(names_.begin(), names_.end(),
                                        [&](const auto& entry) { return protocol::same_gpu(entry.first, address); });
        return found != names_.end() ? found->second : GpuName{address};
    }

    void list_gpus() {
        for (const protocol::ManagedGpu& card : facts_.management.gpus) {
            verdict_.cards.push_back({name_at(card.address), card.uuid, card.mig, card.settings});
        }
        for (const protocol::CudaDevice& device : facts_.cuda.devices) {
            const protocol::GpuUsers users = facts_.management.users_of(device);
            const TestedGpu gpu{name_at(device.address), device,
                                users && !users->empty() && !criteria_.suite.ignore_other_processes,
                                facts_.is_vgpu(device.address)};
            verdict_.gpus.push_back(gpu);
            if (gpu.in_use && !demanded_check_failure(gpu)) {
                verdict_.warnings.push_back(
                    as_warning({codes::gpu_in_use,
                                facts_.is_share ? "the share's memory is not tested"
                                                : "the speed of " + gpu.name.str() + " is not judged",
                                facts_.management.why_in_use(device).value_or(""), verify_when_idle}));
            }
            if (expectation_ && !facts_.is_share && !names_.contains(*gpu.name.guest) && !gpu.is_vgpu) {
                verdict_.warnings.push_back(
                    as_warning({codes::extra_gpu, fmt::format("CUDA also sees '{}'", device.name),
                                "that GPU is not one of the NVIDIA GPUs that are attached to the domain",
                                "check that gpuvm has logged in to the right guest"}));
            }
        }
    }

    /// Returns the failure for checks that were demanded, but need an idle GPU while another process may be using this
    /// one.
    [[nodiscard]] std::optional<Finding> demanded_check_failure(const TestedGpu& gpu) const {
        std::vector<std::string> names;
        for (const Check check : criteria_.demanded) {
            if (info_of(check).needs_idle_gpu && is_selected(check)) {
                names.emplace_back(name_of(check));
            }
        }
        const auto reason = facts_.management.why_in_use(gpu.device);
        if (names.empty() || !reason || criteria_.suite.ignore_other_processes) {
            return std::nullopt;
        }
        return Finding{codes::gpu_in_use, fmt::format("{} could not run on {}", join(names, " and "), gpu.name.str()),
                       *reason, verify_when_idle};
    }

    /// Returns the rows that say why CUDA has no device. A card that is absent or lacks a BAR explains that, but does
    /// not explain a missing library.
    [[nodiscard]] std::vector<CheckResult> diagnose_no_devices() const {
        if (report_.report_failure) {
            return {{.name = name_of(Check::device_query), .failure = report_.report_failure}};
        }
        if (share_fault_) {
            return {{.name = name_of(Check::device_query), .failure = share_fault_}};
        }
        std::vector<CheckResult> rows = diagnose_no_cuda(facts_, names_);
        const auto earlier = std::find_if(guest_pci_rows_.begin(), guest_pci_rows_.end(),
                                          [](const CheckResult& check) { return check.failure.has_value(); });
        const bool has_library = !facts_.cuda.fault || facts_.cuda.fault->kind != protocol::FaultKind::no_library;
        for (CheckResult& row : rows) {
            const Code code = row.failure.value().code;
            const bool is_symptom = code == codes::gpu_missing || code == codes::driver_missing;
            if (earlier != guest_pci_rows_.end() && has_library && is_symptom) {
                row.failure = earlier->failure;
            } else if (const auto bar = find_missing_bar(row.gpu)) {
                row.failure = bar;
            }
        }
        return rows;
    }

    /// Adds the rows for a run in which CUDA has no device. `device-query` reports the failure, whichever check needed
    /// CUDA.
    void fail_without_devices() {
        if (report_.report_failure || criteria_.suite.checks != std::set{Check::guest_pci}) {
            std::ranges::copy(diagnose_no_devices(), std::back_inserter(verdict_.checks));
        }
        for (const Check check : criteria_.suite.checks) {
            if (check != Check::device_query && info_of(check).stage != protocol::Stage::discovery) {
                verdict_.checks.push_back({.name = name_of(check), .skipped = "device-query found no GPU to test"});
            }
        }
    }

    /// Returns the `bar-unassigned` failure of a GPU, if it has one. The guest may not list a BAR without an address at
    /// all, so only the comparison with the host finds it.
    [[nodiscard]] std::optional<Finding> find_missing_bar(const GpuName& name) const {
        const auto row = std::find_if(guest_pci_rows_.begin(), guest_pci_rows_.end(), [&](const CheckResult& check) {
            return name && check.gpu == name && check.failure && check.failure->code == codes::bar_unassigned;
        });
        return row != guest_pci_rows_.end() ? row->failure : std::nullopt;
    }

    void fail_missing_gpu(const GpuName& name, const Finding& diagnosis) {
        verdict_.checks.push_back(
            {.name = name_of(Check::device_query), .gpu = name, .failure = find_missing_bar(name).value_or(diagnosis)});
    }

    void judge_visibility() {
        if (facts_.is_share) {
            return;
        }
        for (const protocol::GuestDevice& gpu : gpus_expected_in_cuda(facts_)) {
            if (const GpuName name = name_at(gpu.identity.address); !facts_.cuda.sees(gpu.identity.address)) {
                fail_missing_gpu(name, diagnose_missing_gpu(facts_, gpu, name.str()));
            }
        }
        // Some sandboxes show no PCI bus.
        for (const protocol::ManagedGpu& gpu : facts_.management.gpus) {
            if (facts_.find_on_bus(gpu.address) == nullptr && gpu.mig && gpu.instances.empty()) {
                fail_missing_gpu({gpu.address}, mig_without_instance(gpu.address.str()));
            }
        }
    }

    [[nodiscard]] LinkFacts collect_link_facts(const TestedGpu& gpu) const {
        const PciAddress address = gpu.name.guest.value();
        LinkFacts link{.id = facts_.id_of(address)};
        if (attached_gpus_.contains(address)) {
            const AttachedGpu& given = *attached_gpus_.at(address);
            link.has_other_functions = !given.functions.empty();
            link.host = gpu.name.host ? given.gpu.link : std::nullopt;
            link.slot_width = link.host ? link.host->slot_width : std::nullopt;
            link.slot_speed_gt_s = link.host ? link.host->slot_speed_gt_s : std::nullopt;
        } else if (const protocol::GuestDevice* device = facts_.find_on_bus(address);
                   device != nullptr && !expectation_) {
            link.slot_width = device->slot_width;
            link.slot_speed_gt_s = device->slot_speed_gt_s;
            link.has_other_functions =
                facts_.management.of(address).virtualization == protocol::Virtualization::passthrough &&
                facts_.find_on_bus(address.with_function(1)) != nullptr;
        }
        const auto host_address = expectation_ ? gpu.name.host : address;
        const auto earlier = host_address ? criteria_.earlier_links.find(*host_address) : criteria_.earlier_links.end();
        if (earlier != criteria_.earlier_links.end() && earlier->second.uuid == facts_.management.of(address).uuid) {
            link.earlier_lanes = earlier->second.lanes;
        }
        return link;
    }

    void judge_transfer(const TestedGpu& gpu, CheckResult& check) const {
        // An integrated GPU has no PCIe link, although NVML reports one. A vGPU or a share has its link with others.
        if (gpu.device.integrated || gpu.is_vgpu || facts_.is_share) {
            return;
        }
        judge_link(check, collect_link_facts(gpu), !gpu.in_use && !facts_.management.is_under_mig(gpu.device));
        if (check.failure && criteria_.allow_degraded_link) {
            check.warn(*std::exchange(check.failure, std::nullopt));
        }
    }

    void judge_metrics(const TestedGpu& gpu, CheckResult& check) const {
        if (facts_.is_share) {
            check.metrics.erase(metric::percent_of_memory.name);
        }
        if (gpu.is_vgpu || facts_.is_share) {
            check.metrics.erase(metric::peak_gb_s.name);
            check.metrics.erase(metric::percent_of_peak.name);
        }
        if (check.is(Check::burn)) {
            judge_burn(check);
        } else if (check.is(Check::host_transfer)) {
            judge_transfer(gpu, check);
        } else {
            judge_coverage(check, facts_, gpu.device);
        }
    }

    [[nodiscard]] Finding diagnose(const TestedGpu& gpu, const CheckResult& check, const protocol::Fault& fault) const {
        Finding finding = diagnose_fault(facts_, check.label(), fault);
        if (fault.in_setup && !facts_.is_share && gpu.device.mode == protocol::ComputeMode::prohibited) {
            finding.cause += "; the GPU's compute mode is 'prohibited'";
            finding.fix = "allow compute work again; as root on the tested machine, run: nvidia-smi -c DEFAULT";
        }
        return with_driver_message(finding, facts_.log_during_checks, check.gpu.guest.value_or(gpu.device.address));
    }

    [[nodiscard]] CheckResult judge_task(const TaskReport& entry) const {
        const protocol::Task& task = entry.task;
        const bool takes_all = task.takes_all_gpus() && verdict_.gpus.size() > 1;
        CheckResult check{.name = name_of(task.check), .loopback = task.is_loopback(), .samples = entry.samples};
        check.gpu = takes_all ? GpuName() : verdict_.gpus.at(task.device).name;
        check.peer = task.peer ? verdict_.gpus.at(*task.peer).name : GpuName();
        if (!entry.outcome) {
            return check;
        }
        const protocol::Outcome& outcome = *entry.outcome;
        const TestedGpu& gpu = verdict_.gpus[task.device];
        check.metrics = task.check == Check::device_query ? device_query_metrics(facts_, gpu.device) : outcome.metrics;
        check.seconds = outcome.seconds;
        if (outcome.fault) {
            if (takes_all && outcome.fault->device) {
                check.gpu = verdict_.gpus.at(*outcome.fault->device).name;
            }
            check.fail(diagnose(gpu, check, *outcome.fault));
            return check;
        }
        check.skipped = outcome.skipped;
        if (task.check == Check::health && !facts_.is_share) {
            judge_health(check, facts_, gpu.device);
        } else if (!check.skipped) {
            judge_metrics(gpu, check);
        } else if (info_of(task.check).needs_idle_gpu && criteria_.demanded.contains(task.check)) {
            check.failure = demanded_check_failure(gpu);
        }
        return check;
    }

    /// Adds a row for each task. A report that ends early fails the check that was running, or else the first check
    /// without a result.
    void judge_tasks() {
        const std::vector<TaskReport>& tasks = report_.tasks;
        auto interrupted =
            std::find_if(tasks.begin(), tasks.end(), [](const auto& one) { return one.begun && !one.outcome; });
        if (interrupted == tasks.end()) {
            interrupted = std::find_if(tasks.begin(), tasks.end(), [](const auto& one) { return !one.outcome; });
        }
        for (auto entry = tasks.begin(); entry != tasks.end(); ++entry) {
            CheckResult& check = verdict_.checks.emplace_back(judge_task(*entry));
            if (entry == interrupted) {
                check.failure = report_.report_failure;
            } else if (!entry->outcome) {
                check.skipped = "the probe's report ended before this check";
            }
        }
        if (report_.report_failure && interrupted == tasks.end()) {
            verdict_.checks.push_back({.name = name_of(Check::device_query), .failure = report_.report_failure});
        }
    }

    void judge_criteria() {
        if (criteria_.baseline) {
            compare_with_baseline(*criteria_.baseline, verdict_);
        }
        for (const Requirement& requirement : criteria_.requirements) {
            verdict_.checks.push_back(judge_requirement(requirement, facts_, verdict_));
        }
        if (!verdict_.passed() && !verdict_.has_failure()) {
            verdict_.checks.push_back(
                {.name = require_row,
                 .failure = Finding{codes::nothing_proved, "no CUDA check passed",
                                    "every check that uses CUDA was skipped or was not selected",
                                    "add a check that always runs, such as --check device-query"}});
        }
    }

    const ProbeReport& report_;
    GuestFacts facts_;
    const Criteria& criteria_;
    const std::optional<Expectation>& expectation_;
    /// Why the guest's CUDA cannot be tested, if the cause has to do with a share.
    std::optional<Finding> share_fault_;
    std::vector<CheckResult> guest_pci_rows_;
    // `names_` and `attached_gpus_` hold the domain's NVIDIA GPUs, by their addresses in the guest.
    std::map<PciAddress, GpuName> names_;
    std::map<PciAddress, const AttachedGpu*> attached_gpus_;
    Verdict verdict_;
};

} // namespace

Verdict judge(const ProbeReport& report, const Criteria& criteria, const std::optional<Expectation>& expectation) {
    return Judge(report, criteria, expectation).run();
}

} // namespace gpuvm
