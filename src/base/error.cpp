#include "gpuvm/base/error.hpp"

#include "gpuvm/base/ranges.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace gpuvm {

std::string Finding::summary() const {
    return cause.empty() ? message : message + "; " + cause;
}

void append(Findings& findings, const Findings& more) {
    findings.insert(findings.end(), more.begin(), more.end());
}

Findings as_warnings(Findings findings) {
    std::transform(findings.begin(), findings.end(), findings.begin(), as_warning);
    return findings;
}

void append_new(Findings& findings, const Findings& more) {
    for (const Finding& finding : more) {
        if (!has(findings, finding)) {
            findings.push_back(finding);
        }
    }
}

Finding as_warning(Finding finding) {
    finding.severity = Severity::warning;
    return finding;
}

Error::Error(Code code, std::string message, std::string cause, std::string fix)
    : Error({code, std::move(message), std::move(cause), std::move(fix)}, code.exit) {}

Error::Error(Finding finding, Exit exit, std::vector<Finding> findings)
    : std::runtime_error(finding.summary()), finding_(std::move(finding)), exit_(exit), findings_(std::move(findings)) {
}

std::vector<Finding> Error::all_findings() const {
    return findings_.empty() ? std::vector{finding_} : findings_;
}

Error to_error(const std::exception& exception) {
    if (const auto* error = dynamic_cast<const Error*>(&exception)) {
        return *error;
    }
    return {codes::system_error, "an unexpected error occurred", exception.what(),
            "run the command again with -v, and report the output"};
}

Error errno_error(const std::string& action) {
    const int number = errno;
    std::string fix = "remove the cause, and run the command again";
    if (number == EACCES || number == EPERM) {
        fix = "run the command as root, or correct the permissions";
    } else if (number == ENOSPC || number == EDQUOT) {
        fix = "free some space on that file system";
    }
    return {codes::system_error, "could not " + action, std::generic_category().message(number), fix};
}

const Finding* worst_error(const std::vector<Finding>& findings) {
    const Finding* worst = nullptr;
    for (const Finding& finding : findings) {
        if (finding.severity == Severity::error && (worst == nullptr || finding.code.exit < worst->code.exit)) {
            worst = &finding;
        }
    }
    return worst;
}

void refuse_on_errors(const std::vector<Finding>& findings) {
    if (const Finding* worst = worst_error(findings)) {
        throw Error(*worst, worst->code.exit, findings);
    }
}

} // namespace gpuvm
