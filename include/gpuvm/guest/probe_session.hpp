#pragma once

#include "gpuvm/base/process/process.hpp"

#include <functional>

namespace gpuvm {

/// The status with which ssh reports a failure of its own.
constexpr int ssh_failed = 255;

struct ProbeOptions {
    std::vector<std::string> arguments;
    /// How long the probe itself lets a check be silent.
    Duration silence_limit;
    /// Gets each line of the report. Returning false ends the session.
    std::function<bool(std::string_view)> on_line;
};

/// How a session ended.
struct Session {
    enum class Stage { connecting, sending, reporting };

    Stage stage = Stage::connecting;
    /// Empty if gpuvm ended it.
    std::optional<int> status = {};
    /// The end of its standard error, or why gpuvm ended it.
    std::string errors = {};
    bool flooded = false;
};

/// Runs the probe through `shell`, a program that leads to some machine's `sh -s`. Throws `guest-unsupported`.
[[nodiscard]] Session run_session(const Program& shell, Duration answer_timeout, const ProbeOptions& options);

} // namespace gpuvm
