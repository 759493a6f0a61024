#pragma once

#include "gpuvm/cli/result.hpp"

namespace gpuvm::cli {

/// Standard output and standard error. A process says one last thing: whichever thread gets here first says it, and the
/// process ends there.
class Console {
public:
    Console(bool json, bool quiet) : json_(json), quiet_(quiet) {}

    [[noreturn]] void finish(const Result& result) const;
    [[noreturn]] void finish(const Error& error) const;

    /// Has the last word without ending the process.
    void report(const Error& error) const;

private:
    /// Returns the exit status of the last word, whether or not this was it.
    [[nodiscard]] Exit conclude(const std::string& output, const std::vector<Finding>& findings, Exit exit,
                                bool output_is_the_point) const;

    bool json_;
    bool quiet_;
};

} // namespace gpuvm::cli
