#include "cli/output/result.hpp"

namespace gpuvm::cli {

Exit exit_of(const Result& result) {
    if (const auto* job = std::get_if<JobReport>(&result)) {
        return static_cast<Exit>(job->status());
    }
    const auto* verdict = std::get_if<Verdict>(&result);
    const auto* checkup = std::get_if<DoctorReport>(&result);
    return (verdict != nullptr && !verdict->passed()) || (checkup != nullptr && !checkup->passed()) ? Exit::fault
                                                                                                    : Exit::ok;
}

std::vector<Finding> findings_of(const Result& result) {
    return std::visit(
        []<typename Kind>(const Kind& value) -> std::vector<Finding> {
            if constexpr (requires { value.inventory; }) {
                return value.inventory.findings;
            } else if constexpr (std::is_same_v<Kind, Verdict>) {
                return value.findings();
            } else if constexpr (requires { value.findings; }) {
                return value.findings;
            } else {
                return {};
            }
        },
        result);
}

} // namespace gpuvm::cli
