#include "gpuvm/verify/verify.hpp"

#include "gpuvm/base/log.hpp"
#include "gpuvm/verify/judge.hpp"

namespace gpuvm {

Verdict verify(const Visitor& visitor, const Criteria& criteria, const std::optional<Expectation>& expectation) {
    const protocol::Suite& suite = criteria.suite;
    ReportReader reader(suite);
    const auto take = [&](std::string_view line) {
        const bool is_sound = reader.take(line);
        log::status(reader.progress());
        return is_sound;
    };
    const bool burns = suite.checks.contains(protocol::Check::burn);
    const ProbeOptions probe{suite.arguments(), burns ? suite.patience(protocol::Check::burn) : suite.check_timeout,
                             take};
    const Visit visit =
        visitor([&](const Program& shell, Duration answer_within) { return run_session(shell, answer_within, probe); });
    log::status("");
    Verdict verdict = judge(reader.finish(visit.session), criteria, expectation);
    verdict.address = visit.address;
    verdict.warnings.insert(verdict.warnings.end(), visit.warnings.begin(), visit.warnings.end());
    return verdict;
}

Verdict verify_this_machine(const Criteria& criteria) {
    return verify(visit_this_machine, criteria);
}

Verdict verify_host(const VisitOptions& options, const Criteria& criteria) {
    return verify([&](const Errand& errand) { return visit_host(options, errand); }, criteria);
}

Verdict verify_domain(const Host& host, const virt::Domain& domain, VisitOptions options, const Criteria& criteria) {
    const Definition live(domain.live_xml());
    if (live.is_windows()) {
        throw Error(codes::guest_unsupported, fmt::format("domain '{}' is a Windows guest", domain.name()),
                    "verify needs Linux", "test the GPU there with nvidia-smi");
    }
    require_running(domain);
    const Expectation expectation = expect(host, live, Definition(domain.stored_xml_without_secrets()));
    options.boot_timeout += options.waits_for_bars ? time_to_map(expectation) : Duration();
    Verdict verdict =
        verify([&](const Errand& errand) { return visit_domain(domain, options, errand); }, criteria, expectation);
    verdict.domain = domain.name();
    return verdict;
}

} // namespace gpuvm
