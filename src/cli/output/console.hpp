#pragma once

#include "cli/command.hpp"

namespace gpuvm::cli {

/// Standard output and standard error. A process says one last thing: whichever thread gets here first says it, and the
/// process ends there.
class Console {
public:
    /// `command` is null while it is not known.
    Console(bool json, bool quiet, const Command* command) : json_(json), quiet_(quiet), command_(command) {}

    [[noreturn]] void finish(const Result& result) const;
    [[noreturn]] void finish(const Error& error) const;
    /// Has the last word without ending the process. Returns the exit status of the last word, whether or not this was
    /// it.
    [[nodiscard]] Exit report(const Error& error) const;

private:
    [[nodiscard]] Exit say(const Result& result) const;
    [[nodiscard]] Exit conclude(const std::string& output, const std::vector<Finding>& findings, Exit exit,
                                Exit if_unwritten) const;

    bool json_;
    bool quiet_;
    const Command* command_;
};

} // namespace gpuvm::cli
