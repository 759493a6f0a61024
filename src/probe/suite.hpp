#pragma once

#include "gpuvm/protocol/suite.hpp"

namespace gpuvm::probe {

/// Runs every task in workers, and writes the report to standard output. This process never loads the driver.
/// With `watch_input` it stops when standard input ends: having no terminal, it learns of a lost connection that way.
void run_suite(const protocol::Suite& suite, bool watch_input);

} // namespace gpuvm::probe
