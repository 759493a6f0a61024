#pragma once

#include "gpuvm/base/codes.hpp"
#include "gpuvm/base/remedy.hpp"

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

/// Findings, and the exception that carries one.
namespace gpuvm {

enum class Severity { warning, error };

/// An error or a warning for the user: what happened, why, and what to do about it.
struct Finding {
    Code code;
    std::string message;
    /// Why it happened. May be empty.
    std::string cause;
    /// What the user should do, in words.
    std::string fix;
    Severity severity = Severity::error;
    /// The fix as data, if a program could act on it.
    std::optional<Remedy> remedy = {};

    /// Returns the message and its cause in one line.
    [[nodiscard]] std::string summary() const;

    bool operator==(const Finding&) const = default;
};

using Findings = std::vector<Finding>;

void append(Findings& findings, const Findings& more);
/// Appends only the findings that the list does not have yet.
void append_new(Findings& findings, const Findings& more);
[[nodiscard]] Finding as_warning(Finding finding);
[[nodiscard]] Findings as_warnings(Findings findings);

/// The one exception that gpuvm throws.
class Error : public std::runtime_error {
public:
    /// Makes an error with the exit status that belongs to its code.
    Error(Code code, std::string message, std::string cause, std::string fix);
    /// `findings` is everything that the command found, which is printed together with the error.
    Error(Finding finding, Exit exit, std::vector<Finding> findings = {});

    /// Returns the finding that stops the command.
    [[nodiscard]] const Finding& finding() const { return finding_; }
    [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
    /// Returns `findings`, or just `finding` if the error was made without a list.
    [[nodiscard]] std::vector<Finding> all_findings() const;
    [[nodiscard]] Exit exit() const { return exit_; }

private:
    Finding finding_;
    Exit exit_;
    std::vector<Finding> findings_;
};

/// Converts any exception to an Error. An exception of another type becomes a `system-error`.
[[nodiscard]] Error to_error(const std::exception& exception);

/// Makes the error for a failed system call, from errno. `action` completes the sentence "could not ...".
[[nodiscard]] Error errno_error(const std::string& action);

/// Returns the error with the lowest exit status, or null if all findings are warnings. An error that waiting cannot
/// cure therefore comes before "busy" (exit 4), and a script that gets exit 4 knows that a retry can succeed.
[[nodiscard]] const Finding* worst_error(const std::vector<Finding>& findings);

/// Throws the error with the lowest exit status, with all the findings attached. Does nothing if all are warnings.
void refuse_on_errors(const std::vector<Finding>& findings);

} // namespace gpuvm
