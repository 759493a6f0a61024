#include "gpuvm/verify/judge.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/verify/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuvm {
namespace {

using protocol::Check;

// Healthy cards reach 80 to 92% of their peak, and old ones with ECC in their data path about 65%.
constexpr double lowest_percent_of_peak = 50;

/// CUDA may cut a PCI domain to 16 bits.
bool same_gpu(PciAddress a, PciAddress b) {
    a.domain &= 0xffffU;
    b.domain &= 0xffffU;
    return a == b;
}

std::optional<double> rate(const protocol::Metrics& metrics, const std::string& name) {
    const auto found = metrics.find(name);
    const double* value = found != metrics.end() ? std::get_if<double>(&found->second) : nullptr;
    return value != nullptr && *value > 0 ? std::optional(*value) : std::nullopt;
}

void judge_bandwidth(CheckResult& check, const protocol::CudaDevice& device, Verdict& verdict) {
    const auto measured = rate(check.metrics, "bandwidth_gb_s");
    const auto peak = rate(check.metrics, "peak_gb_s");
    if (!measured || !peak) {
        return;
    }
    const double percent = std::round(*measured / *peak * 1000) / 10;
    check.metrics["percent_of_peak"] = percent;
    if (device.other_processes > 0) {
        verdict.warnings.push_back(
            as_warning({codes::gpu_in_use, "the bandwidth of " + device.address.str() + " is not judged",
                        "another process is using that GPU", "verify again when it is idle"}));
    } else if (percent < lowest_percent_of_peak) {
        verdict.warnings.push_back(
            as_warning({codes::bandwidth_low, "the memory of " + device.address.str() + " is slow",
                        fmt::format("vector-add reached {:.0f}% of its peak", percent),
                        "see 'nvidia-smi -q -d PERFORMANCE' for throttling"}));
    }
}

void judge_tasks(const ProbeReport& report, const protocol::Cuda& cuda, Verdict& verdict) {
    std::optional<Finding> breakdown = report.breakdown;
    for (std::size_t index = 0; index < report.tasks.size(); ++index) {
        const protocol::Task& task = report.tasks[index];
        const protocol::CudaDevice& device = cuda.devices.at(task.device);
        CheckResult check{protocol::name_of(task.check), device.address};
        std::string what = fmt::format("{} on {}", check.name, device.address.str());
        if (task.peer) {
            check.peer = cuda.devices.at(*task.peer).address;
            what = fmt::format("{} from {} to {}", check.name, device.address.str(), check.peer->str());
        }
        if (const auto& outcome = report.outcomes[index]; !outcome) {
            check.failure = std::exchange(breakdown, std::nullopt);
            check.skipped = check.failure ? std::nullopt : std::optional("the report broke off before it");
        } else if (outcome->fault) {
            check.metrics = outcome->metrics;
            check.failure = diagnose_fault(what, *outcome->fault);
        } else {
            check.metrics = outcome->metrics;
            check.skipped = outcome->skipped;
            judge_bandwidth(check, device, verdict);
        }
        verdict.checks.push_back(std::move(check));
    }
    if (breakdown) {
        verdict.checks.push_back({.name = protocol::name_of(Check::device_query), .failure = breakdown});
    }
}

/// On a machine that is no domain, a GPU on VFIO belongs to some guest, and CUDA need not see it.
void judge_visibility(const protocol::System& system, const protocol::Cuda& cuda, bool is_domain, Verdict& verdict) {
    for (const protocol::GuestDevice& gpu : system.pci) {
        const auto is_it = [&](const protocol::CudaDevice& one) { return same_gpu(one.address, gpu.identity.address); };
        const bool passed_on = !is_domain && sysfs::is_vfio_driver(gpu.driver.value_or(""));
        if (gpu.identity.is_nvidia_gpu() && !passed_on &&
            std::none_of(cuda.devices.begin(), cuda.devices.end(), is_it)) {
            verdict.checks.push_back({.name = protocol::name_of(Check::device_query),
                                      .gpu = gpu.identity.address,
                                      .failure = diagnose_unseen(system, gpu)});
        }
    }
}

/// Names the host's card on every check where `guest-pci` could, and warns of CUDA devices that the host did not give.
void relate_to_host(const protocol::Cuda& cuda, const Expectation& expectation, Verdict& verdict) {
    std::map<PciAddress, std::optional<PciAddress>> given;
    for (std::size_t index = 0; index < expectation.size(); ++index) {
        if (const CheckResult& check = verdict.checks.at(index); check.gpu && expectation[index].gpu.is_nvidia_gpu()) {
            given[*check.gpu] = check.host_gpu;
        }
    }
    for (CheckResult& check : verdict.checks) {
        if (check.gpu && given.contains(*check.gpu)) {
            check.host_gpu = given[*check.gpu];
        }
    }
    for (const protocol::CudaDevice& device : cuda.devices) {
        if (!given.contains(device.address)) {
            verdict.warnings.push_back(
                as_warning({codes::extra_gpu, fmt::format("CUDA also sees '{}'", device.name),
                            "it is none of the NVIDIA GPUs that the domain was given",
                            "none needed for a vGPU; otherwise check that this is the right guest"}));
        }
    }
}

/// A card that is absent, or lacks a BAR, explains why CUDA finds no GPU. It does not explain a missing library.
Finding root_cause(const Verdict& verdict, const protocol::Cuda& cuda, const Finding& diagnosis) {
    const std::vector<Finding> earlier = verdict.findings();
    const bool has_library = !cuda.fault || cuda.fault->kind != protocol::FaultKind::no_library;
    const bool is_symptom = diagnosis.code == codes::gpu_missing || diagnosis.code == codes::driver_missing;
    return !earlier.empty() && has_library && is_symptom ? earlier.front() : diagnosis;
}

void fail_without_devices(const Finding& cause, Verdict& verdict) {
    verdict.checks.push_back({.name = protocol::name_of(Check::device_query), .failure = cause});
    for (const Check check : {Check::vector_add, Check::p2p}) {
        verdict.checks.push_back({.name = protocol::name_of(check), .skipped = "device-query found no GPU to test"});
    }
}

} // namespace

Verdict judge(const ProbeReport& report, const std::optional<Expectation>& expectation) {
    Verdict verdict;
    const protocol::System system = report.system.value_or(protocol::System{});
    const protocol::Cuda cuda = report.cuda.value_or(protocol::Cuda{});
    if (expectation && report.system) {
        verdict.checks = check_guest_pci(*expectation, system);
    }
    if (cuda.devices.empty()) {
        fail_without_devices(report.breakdown.value_or(root_cause(verdict, cuda, diagnose_no_cuda(system, cuda.fault))),
                             verdict);
    } else {
        judge_visibility(system, cuda, expectation.has_value(), verdict);
        judge_tasks(report, cuda, verdict);
    }
    if (expectation && report.system) {
        relate_to_host(cuda, *expectation, verdict);
    }
    return verdict;
}

} // namespace gpuvm
