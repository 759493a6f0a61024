#include "job/records/hardware_faults.hpp"

#include "gpuvm/base/json.hpp"
#include "gpuvm/base/ranges.hpp"

#include <algorithm>

namespace gpuvm {

std::vector<Quarantine> find_hardware_faults(const Host& host, const Verdict& verdict) {
    constexpr std::array own{codes::wrong_result, codes::memory_corrupt, codes::sm_faulty,       codes::ecc_error,
                             codes::remap_failed, codes::memory_worn,    codes::inforom_corrupt, codes::gpu_lost};
    std::vector<Quarantine> faults;
    for (const CheckResult& check : verdict.checks) {
        const PciDevice* gpu = check.gpu.host ? host.find(*check.gpu.host) : nullptr;
        if (gpu == nullptr || check.is_between_gpus() || !check.failure || check.explained_by ||
            !has(own, check.failure->code) ||
            std::ranges::any_of(faults, [&](const Quarantine& one) { return one.device == *gpu; })) {
            continue;
        }
        Quarantine& fault = faults.emplace_back(Quarantine{.device = gpu->identity(),
                                                           .reason = check.failure->summary(),
                                                           .code = std::string(check.failure->code.name),
                                                           .evidence = {{"check", std::string(check.name)}}});
        const Json metrics = protocol::metrics_json(check.metrics);
        for (const auto& metric : metrics.items()) {
            fault.evidence.emplace(metric.key(), metric.value().is_string() ? metric.value().get<std::string>()
                                                                            : dump_json(metric.value(), -1));
        }
    }
    return faults;
}

Verdict only_broken_cards(const Verdict& health) {
    Verdict broken;
    for (CheckResult check : health.checks) {
        if (check.failure && check.gpu &&
            (check.is(protocol::Check::health) || check.failure->code == codes::gpu_lost)) {
            check.explained_by.reset();
            broken.checks.push_back(check);
        }
    }
    return broken;
}

Findings findings_after_command(const Verdict& health, const Findings& earlier) {
    Findings findings;
    for (Finding finding : health.findings()) {
        // A process that the command has left running on a GPU is expected, and gets no warning.
        if (!has(earlier, finding) && finding.code != codes::gpu_in_use) {
            finding.message = "after the command failed, " + finding.message;
            findings.push_back(as_warning(finding));
        }
    }
    return findings;
}

} // namespace gpuvm
