#include "gpuvm/cli/result.hpp"

#include "gpuvm/base/overloaded.hpp"

namespace gpuvm::cli {

Exit exit_of(const Result& result) {
    const auto* verdict = std::get_if<Verdict>(&result);
    const auto* checkup = std::get_if<Checkup>(&result);
    return (verdict != nullptr && !verdict->passed()) || (checkup != nullptr && !checkup->passed()) ? Exit::fault
                                                                                                    : Exit::ok;
}

std::vector<Finding> findings_of(const Result& result) {
    return std::visit(Overloaded{[](const Listing& listing) { return listing.inventory.findings; },
                                 [](const CardDetails& details) { return details.inventory.findings; },
                                 [](const Topology& topology) { return topology.inventory.findings; },
                                 [](const Host& /*dump*/) { return std::vector<Finding>(); },
                                 [](const Checkup& checkup) { return checkup.findings; },
                                 [](const ChangeReport& report) { return report.findings; },
                                 [](const Rendered& rendered) { return rendered.findings; },
                                 [](const CheckList& /*list*/) { return std::vector<Finding>(); },
                                 [](const Verdict& verdict) { return verdict.findings(); }},
                      result);
}

std::vector<Finding> findings_of(const Error& error) {
    return error.findings().empty() ? std::vector{error.finding()} : error.findings();
}

} // namespace gpuvm::cli
