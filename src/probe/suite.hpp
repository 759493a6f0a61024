#pragma once

#include "gpuvm/protocol/suite.hpp"

/// The probe's main loop.
namespace gpuvm::probe {

/// Runs every task in worker processes, and writes the report to standard output. This process never loads the driver.
/// With `watch_input` it stops when standard input ends, which is how a program without a terminal learns that its SSH
/// connection is lost.
void run_suite(const protocol::Suite& suite, bool watch_input);

} // namespace gpuvm::probe
