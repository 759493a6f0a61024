#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/cli/table.hpp"
#include "gpuvm/cli/text_output.hpp"

#include <fmt/core.h>

#include <array>

namespace gpuvm::cli {
namespace {

struct Phrase {
    std::string_view metric;
    std::string_view before;
    std::string_view after;
};

/// The metrics that a person wants to see, in the order in which they read best.
constexpr std::array<Phrase, 15> phrases{{{"id", "", ""},
                                          {"functions", "functions: ", ""},
                                          {"bars", "BARs: ", ""},
                                          {"name", "", ""},
                                          {"compute_capability", "capability ", ""},
                                          {"sms", "", " SMs"},
                                          {"cuda_cores", "", " cores"},
                                          {"memory_bytes", "", ""},
                                          {"driver_version", "driver ", ""},
                                          {"uuid", "", ""},
                                          {"elements", "", " sums"},
                                          {"bandwidth_gb_s", "", " GB/s"},
                                          {"percent_of_peak", "", "% of peak"},
                                          {"copy_gb_s", "copies ", " GB/s"},
                                          {"store_gb_s", "stores ", " GB/s"}}};

std::string metrics_text(const protocol::Metrics& metrics) {
    std::vector<std::string> parts;
    for (const Phrase& phrase : phrases) {
        const auto found = metrics.find(std::string(phrase.metric));
        if (found == metrics.end()) {
            continue;
        }
        const Overloaded spell{[](const std::string& text) { return text.substr(0, 100); },
                               [](double number) { return fmt::format("{:.1f}", number); },
                               [&](std::int64_t number) {
                                   return phrase.metric.ends_with("bytes")
                                              ? format_bytes(static_cast<std::uint64_t>(number))
                                              : std::to_string(number);
                               }};
        parts.push_back(fmt::format("{}{}{}", phrase.before, std::visit(spell, found->second), phrase.after));
    }
    return join(parts);
}

std::string place_text(const CheckResult& check) {
    if (check.gpu && check.peer) {
        return check.gpu->str() + " to " + check.peer->str();
    }
    return (check.gpu ? check.gpu->str() : "-") + (check.host_gpu ? " (host " + check.host_gpu->str() + ")" : "");
}

} // namespace

std::string verdict_text(const Verdict& verdict, bool colour) {
    Table table;
    std::map<Status, std::size_t> counts;
    for (const CheckResult& check : verdict.checks) {
        const Status status = check.status();
        ++counts[status];
        const Colour unless_passed = status == Status::fail ? Colour::red : Colour::yellow;
        table.add({std::string(name_of(status)), std::string(check.name), place_text(check),
                   check.failure ? std::string(check.failure->code.name)
                                 : check.skipped.value_or(metrics_text(check.metrics))},
                  status == Status::pass ? Colour::green : unless_passed);
    }
    const bool passed = verdict.passed();
    return table.str(colour) +
           fmt::format("{}: {} passed, {} failed, {} skipped\n",
                       paint(passed ? "PASS" : "FAIL", passed ? Colour::green : Colour::red, colour),
                       counts[Status::pass], counts[Status::fail], counts[Status::skip]);
}

} // namespace gpuvm::cli
