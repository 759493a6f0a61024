#include "gpuvm/verify/verify.hpp"

#include "gpuvm/verify/judge.hpp"

#include <fmt/core.h>

namespace gpuvm {
namespace {

Verdict verify(const std::function<Visit(const ProbeOptions&)>& visitor, Duration check_timeout,
               const std::optional<Expectation>& expectation = std::nullopt) {
    ReportReader reader;
    const Visit visit = visitor({check_timeout, [&](std::string_view line) { return reader.take(line); }});
    Verdict verdict = judge(reader.finish(visit.session), expectation);
    verdict.address = visit.address;
    verdict.warnings.insert(verdict.warnings.end(), visit.warnings.begin(), visit.warnings.end());
    return verdict;
}

} // namespace

Verdict verify_this_machine(Duration check_timeout) {
    return verify(visit_this_machine, check_timeout);
}

Verdict verify_host(const VisitOptions& options, Duration check_timeout) {
    return verify([&](const ProbeOptions& probe) { return visit_host(options, probe); }, check_timeout);
}

Verdict verify_domain(const Host& host, const virt::Domain& domain, VisitOptions options, Duration check_timeout) {
    const Definition live(domain.live_xml());
    if (live.is_windows()) {
        throw Error(codes::guest_unsupported, fmt::format("domain '{}' is a Windows guest", domain.name()),
                    "verify needs Linux", "test the GPU there with nvidia-smi");
    }
    require_running(domain);
    const Expectation expectation = expect(host, live, Definition(domain.stored_xml_without_secrets()));
    options.boot_timeout += options.waits_for_bars ? time_to_map(expectation) : Duration();
    Verdict verdict = verify([&](const ProbeOptions& probe) { return visit_domain(domain, options, probe); },
                             check_timeout, expectation);
    verdict.domain = domain.name();
    return verdict;
}

} // namespace gpuvm
