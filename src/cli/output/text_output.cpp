#include "cli/output/text_output.hpp"

#include "cli/output/table.hpp"
#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

std::string diff_text(std::string_view diff, bool colour) {
    std::string text = "--- stored\n+++ planned\n";
    for (const std::string_view line : split(diff.substr(0, diff.rfind('\n')), '\n')) {
        const Colour shade =
            line.starts_with('+') ? Colour::green : (line.starts_with('-') ? Colour::red : Colour::none);
        text += paint(line, shade, colour) + "\n";
    }
    return text;
}

std::string change_text(const ChangeReport& report, bool colour) {
    std::string text;
    for (const StepReport& step : report.steps) {
        text += fmt::format("{} {}\n", report.dry_run ? "would" : "done:", printable(step.description));
    }
    if (report.steps.empty()) {
        text += report.changed
                    ? fmt::format("{} update gpuvm's record; no driver changes\n", report.dry_run ? "would" : "done:")
                    : "nothing to change\n";
    }
    for (const std::string& reason : report.changed || report.dry_run ? report.reasons : std::vector<std::string>()) {
        text += fmt::format("why: {}\n", printable(reason));
    }
    if (report.pending_restart) {
        text += fmt::format("domain '{}' keeps its present cards and settings until it is shut down\n",
                            printable(report.domain.value_or("")));
    }
    text += report.pending_reboot ? "the host keeps the cards until it reboots\n" : "";
    return text + (report.diff ? "\n" + diff_text(*report.diff, colour) : "");
}

std::string lines_text(const std::vector<std::string>& lines) {
    std::string text;
    for (const std::string& line : lines) {
        text += printable(line) + "\n";
    }
    return text;
}

std::string counted(std::size_t count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string checkup_text(const DoctorReport& checkup, bool colour) {
    std::string text;
    std::size_t errors = 0;
    for (const Finding& finding : checkup.findings) {
        text += to_text(finding, colour);
        errors += finding.severity == Severity::error ? 1 : 0;
    }
    return text + fmt::format("{} checked: {}, {}\n", counted(checkup.gpus.size(), "card"), counted(errors, "error"),
                              counted(checkup.findings.size() - errors, "warning"));
}

} // namespace

std::string to_text(const Result& result, bool colour) {
    return std::visit(Overloaded{[](const Listing& listing) {
                                     return listing.for_prometheus ? prometheus_text(listing) : listing_text(listing);
                                 },
                                 [](const Completions& completions) { return lines_text(completions.words); },
                                 [](const CardDetails& details) { return details_text(details); },
                                 [](const Topology& topology) { return topology_text(topology); },
                                 [&](const Host& /*dump*/) { return to_json_text(result); },
                                 [&](const DoctorReport& checkup) { return checkup_text(checkup, colour); },
                                 [&](const ChangeReport& report) { return change_text(report, colour); },
                                 [](const Rendered& rendered) { return rendered.xml; },
                                 [](const CheckList& list) { return check_list_text(list); },
                                 [](const JobReport& report) { return job_text(report); },
                                 [](const QuarantineReport& report) { return quarantine_text(report); },
                                 [](const Preparation& preparation) { return preparation_text(preparation); },
                                 [&](const Verdict& verdict) { return verdict_text(verdict, colour); }},
                      result);
}

std::string to_text(const Finding& finding, bool colour) {
    const bool is_error = finding.severity == Severity::error;
    std::string text = fmt::format(
        "{} {} [{}]\n", paint(is_error ? "error:" : "warning:", is_error ? Colour::red : Colour::yellow, colour),
        printable(finding.message), finding.code.name);
    if (!finding.cause.empty()) {
        text += fmt::format("  {}\n", printable(finding.cause));
    }
    return text + fmt::format("  fix: {}\n", printable(finding.fix));
}

} // namespace gpuvm::cli
