// The probe's report, from its lines to a verdict.

#include "fuzz.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/verify/judge.hpp"

namespace gpuvm::fuzz {
namespace {

/// A card with an audio function, and a pair of twins.
Expectation given_cards(bool with_twins) {
    PciDevice card{{{.bus = 1}, {0x10de, 0x2204}, {0x030000}}};
    card.bars = {{.index = 0, .size = 4096, .assigned = true}};
    Expectation given{{card, {{card.address.with_function(1), {0x10de, 0x1aef}, {0x040300}}}}};
    if (with_twins) {
        given.push_back({PciDevice{{{.bus = 2}, {0x10de, 0x1eb8}, {0x030200}}}});
        given.push_back({PciDevice{{{.bus = 3}, {0x10de, 0x1eb8}, {0x030200}}}});
    }
    return given;
}

ProbeReport read_report(std::string_view input) {
    ReportReader reader;
    std::vector<std::string_view> lines = split(input, '\n');
    lines.pop_back(); // A session hands on whole lines only.
    for (const std::string_view line : lines) {
        if (!reader.take(line)) {
            break;
        }
        const protocol::Record record = protocol::decode(line);
        require(protocol::decode(protocol::encode(record)) == record, "a record round-trips");
    }
    return reader.finish({Session::Stage::reporting, 0});
}

bool is_flawless(const ProbeReport& report) {
    const auto is_good = [](const auto& outcome) { return outcome && !outcome->fault; };
    return !report.breakdown && report.cuda && !report.cuda->fault && !report.cuda->devices.empty() &&
           report.outcomes.size() == protocol::tasks_for(report.cuda->devices.size()).size() &&
           std::all_of(report.outcomes.begin(), report.outcomes.end(), is_good);
}

void test_verdict(const ProbeReport& report, const std::optional<Expectation>& expectation) {
    const Verdict verdict = judge(report, expectation);
    const std::vector<Finding> findings = verdict.findings();
    const auto is_error = [](const Finding& finding) { return finding.severity == Severity::error; };
    require(!verdict.passed() || is_flawless(report), "only a whole report without a fault passes");
    require(verdict.passed() != std::any_of(findings.begin(), findings.end(), is_error), "a failure has its error");
    for (const Finding& finding : findings) {
        require(!finding.message.empty() && !finding.fix.empty(), "a finding has a message and a fix");
    }
}

} // namespace

void test_input(std::string_view input) {
    const ProbeReport report = read_report(input);
    test_verdict(report, std::nullopt);
    test_verdict(report, given_cards(false));
    test_verdict(report, given_cards(true));
}

} // namespace gpuvm::fuzz
