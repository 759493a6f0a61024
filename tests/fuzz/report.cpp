// Fuzzes the reading and judging of the probe's report, and the parser of the kernel log that the report includes.

#include "fuzz.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/nvidia/kernel_log.hpp"
#include "gpuvm/nvidia/start_failures.hpp"
#include "verify/judge.hpp"

namespace gpuvm::fuzz {
namespace {

/// Returns a card with an audio function, and optionally two more cards of one model.
Expectation expected_cards(bool with_identical_pair) {
    PciDevice card{{{.bus = 1}, {0x10de, 0x2204}, {0x030000}}};
    card.bars = {{.index = 0, .size = 4096, .assigned = true}};
    Expectation given{{card, {{card.address.with_function(1), {0x10de, 0x1aef}, {0x040300}}}}};
    if (with_identical_pair) {
        given.push_back({PciDevice{{{.bus = 2}, {0x10de, 0x1eb8}, {0x030200}}}});
        given.push_back({PciDevice{{{.bus = 3}, {0x10de, 0x1eb8}, {0x030200}}}});
    }
    return given;
}

/// Returns criteria of every kind if `strict`, and otherwise only the check vector-add.
Criteria make_criteria(bool strict) {
    Criteria criteria{{strict ? checks_in_level(protocol::Level::stress) : std::set{protocol::Check::vector_add}}};
    if (strict) {
        for (const char* text : {"gpus=1", "memory=1M", "capability=6.1", "cuda=12", "int8", "check=burn"}) {
            criteria.requirements.push_back(parse_requirement(text));
        }
        const Baseline::Card card{"CPU stand-in (not a GPU)", ""};
        criteria.baseline = {{{protocol::Check::memory, {card}, false, {}, {{"bandwidth_gb_s", 9}}},
                              {protocol::Check::p2p, {card, card}, false, "PCIe", {{"copy_gb_s", 2}}}}};
    }
    return criteria;
}

ProbeReport read_report(std::string_view input, const protocol::Suite& suite) {
    ReportReader reader(suite);
    std::vector<std::string_view> lines = split(input, '\n');
    lines.pop_back(); // An SSH session passes only complete lines to the reader.
    for (const std::string_view line : lines) {
        if (!reader.take(line)) {
            break;
        }
        const protocol::Record record = protocol::decode(line);
        require(protocol::decode(protocol::encode(record)) == record, "a record round-trips");
        require(!reader.progress().empty(), "there is always progress to show");
    }
    return reader.finish({SessionResult::Stage::reporting, 0});
}

bool is_complete_without_fault(const ProbeReport& report, const protocol::Suite& suite) {
    const protocol::Cuda& cuda = report.facts.cuda;
    const auto is_good = [](const TaskReport& entry) { return entry.outcome && !entry.outcome->fault; };
    return !report.report_failure && !cuda.fault && !cuda.devices.empty() &&
           report.tasks.size() == protocol::list_tasks(suite, cuda.devices.size()).size() &&
           std::all_of(report.tasks.begin(), report.tasks.end(), is_good);
}

void test_verdict(const ProbeReport& report, const Criteria& criteria, const std::optional<Expectation>& expectation) {
    const Verdict verdict = judge(report, criteria, expectation);
    const std::vector<Finding> findings = verdict.findings();
    const auto is_error = [](const Finding& finding) { return finding.severity == Severity::error; };
    require(!verdict.passed() || is_complete_without_fault(report, criteria.suite),
            "only a whole report without a fault passes");
    require(verdict.passed() != std::any_of(findings.begin(), findings.end(), is_error), "a failure has its error");
    for (const Finding& finding : findings) {
        require(!finding.message.empty() && !finding.fix.empty(), "a finding has a message and a fix");
    }
}

void test_kernel_log(std::string_view input) {
    const std::vector<std::string> messages = nvidia::driver_messages(input);
    require(messages.size() <= nvidia::max_driver_messages, "the messages are few enough for a report");
    for (const std::string& message : messages) {
        require(message.size() <= nvidia::max_driver_message_bytes && printable(message) == message,
                "a message is short text");
    }
    if (const auto explanation = nvidia::explain_log(messages, {.bus = 1}, "the card")) {
        require(!explanation->finding.fix.empty(), "an explanation has a fix");
    }
}

} // namespace

void test_input(std::string_view input) {
    test_kernel_log(input);
    for (const bool strict : {false, true}) {
        const Criteria criteria = make_criteria(strict);
        const ProbeReport report = read_report(input, criteria.suite);
        test_verdict(report, criteria, std::nullopt);
        test_verdict(report, criteria, expected_cards(false));
        test_verdict(report, criteria, expected_cards(true));
    }
}

} // namespace gpuvm::fuzz
