#include "job/guest_checks.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/job/records/measurements.hpp"
#include "gpuvm/verify/verify.hpp"
#include "job/records/hardware_faults.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

constexpr Duration health_recheck_limit = std::chrono::minutes(1);

} // namespace

Verdict GuestChecks::run_checks(const Criteria& criteria, Duration fabric_timeout) {
    timer_.enter(Phase::verify);
    const auto connector = [&](const ShellTask& task) {
        return LoginResult{task(guest_.shell(), request_.login.boot_timeout), guest_.address()};
    };
    Verdict verdict = verify(connector, criteria, fabric_timeout, expectation_);
    verdict.domain = report_.domain;
    return verdict;
}

void GuestChecks::verify_before_command() {
    if (!request_.criteria) {
        return;
    }
    const Criteria criteria = with_earlier_link_widths(*request_.criteria, state_dir_, report_.host);
    Verdict& verdict = report_.verdict.emplace(run_checks(criteria, request_.login.boot_timeout));
    append(verdict.warnings, record_measurements(state_dir_, report_.host, verdict));
    refuse_on_errors(verdict.findings());
    report_.note(verdict.findings());
    log::phase("verified {} in {}", join(report_.gpus), timer_.elapsed_text());
}

void GuestChecks::recheck_health() {
    const protocol::Check health = protocol::Check::health;
    if (!request_.criteria || !request_.criteria->suite.checks.contains(health)) {
        return;
    }
    resume_with_timeout(health_recheck_limit, Signals::honoured);
    try {
        const Criteria only_health{
            {.checks = {health},
             .check_timeout = std::min(request_.criteria->suite.check_timeout, health_recheck_limit / 2)}};
        Verdict& verdict = report_.health_after.emplace(run_checks(only_health, Duration()));
        // No CUDA check was asked for, so the requirement that one must pass does not apply.
        std::erase_if(verdict.checks, [](const CheckResult& check) { return check.name == require_row; });
        report_.note(findings_after_command(verdict, report_.findings));
        record_measurements(state_dir_, report_.host, only_broken_cards(verdict));
    } catch (const std::exception& exception) {
        report_.note({as_warning({codes::unchecked, "the health of the GPUs was not read after the command failed",
                                  to_error(exception).finding().summary(),
                                  "run the job again, which verifies its GPUs before the command starts"})});
    }
}

std::vector<Requirement> guest_requirements(const GpuRequest& request) {
    std::vector<Requirement> requirements;
    if (request.p2p && request.count > 1) {
        requirements.push_back({"check=p2p", protocol::Check::p2p});
    }
    for (const protocol::Feature feature : request.features) {
        requirements.push_back({fmt::format("feature={}", name_of(feature)), feature});
    }
    return requirements;
}

} // namespace gpuvm
