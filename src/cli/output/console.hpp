#pragma once

#include "cli/command.hpp"

namespace gpuvm::cli {

/// Prints a command's result or error to standard output and standard error. A process prints only one of them: if the
/// main thread and the watchdog both try, the first one prints, and its exit status counts.
class Console {
public:
    /// `command` is null if the command line names no known command.
    Console(bool json, bool quiet, const Command* command) : json_(json), quiet_(quiet), command_(command) {}

    /// Prints the result, and ends the process.
    [[noreturn]] void finish(const Result& result) const;
    /// Prints the error, and ends the process.
    [[noreturn]] void finish(const Error& error) const;
    /// Prints the error without ending the process. Returns the exit status of whatever was printed first.
    [[nodiscard]] Exit report(const Error& error) const;

private:
    [[nodiscard]] Exit print_result(const Result& result) const;
    /// Writes `output` to standard output, and the findings to standard error. Returns `exit`, unless that is success
    /// and the output could not be written: then it returns `exit_if_unwritten`.
    [[nodiscard]] Exit print(const std::string& output, const std::vector<Finding>& findings, Exit exit,
                             Exit exit_if_unwritten) const;

    bool json_;
    bool quiet_;
    const Command* command_;
};

} // namespace gpuvm::cli
