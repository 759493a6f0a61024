#pragma once

#include "gpuvm/base/process/process.hpp"

#include <functional>

/// Sends the probe to a machine, runs it there, and reads its report.
namespace gpuvm {

/// The status with which ssh reports a failure of its own.
constexpr int ssh_failed = 255;

/// How to run the probe, and where its report goes.
struct ProbeOptions {
    std::vector<std::string> arguments;
    /// How long the probe lets a check run without any output.
    Duration silence_limit;
    /// Receives each line of the probe's report. Returning false ends the session.
    std::function<bool(std::string_view)> on_line;
};

/// How a shell session on another machine ended.
struct SessionResult {
    enum class Stage { connecting, sending, reporting };

    /// How far the session came.
    Stage stage = Stage::connecting;
    /// The exit status of the shell, or nothing if gpuvm ended the session.
    std::optional<int> status = {};
    /// The end of the shell's standard error, or the reason why gpuvm ended the session.
    std::string errors = {};
    /// True if gpuvm ended the session because the machine sent too much output.
    bool exceeded_output_limit = false;
};

/// Runs the probe through `shell`, a program that leads to some machine's `sh -s`. Throws `guest-unsupported`.
[[nodiscard]] SessionResult run_probe_session(const Program& shell, Duration answer_timeout,
                                              const ProbeOptions& options);

} // namespace gpuvm
