#pragma once

#include "gpuvm/base/duration.hpp"

namespace gpuvm::probe {

struct SuiteOptions {
    Duration check_timeout = std::chrono::minutes(2);
    /// Stop when standard input ends. That is how the probe learns of a lost connection, since it has no terminal.
    bool watch_input = false;
};

/// Runs every task in workers, and writes the report to standard output. This process never loads the driver.
void run_suite(const SuiteOptions& options);

} // namespace gpuvm::probe
