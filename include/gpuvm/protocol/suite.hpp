#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/protocol/checks.hpp"

#include <set>
#include <span>
#include <vector>

/// What gpuvm asks the probe to run.
namespace gpuvm::protocol {

/// The maximum number of GPUs in a report.
inline constexpr std::size_t max_devices = 128;
/// The maximum number of samples that one task may send.
inline constexpr int max_samples = 60;

/// The checks to run, and their options.
struct Suite {
    std::set<Check> checks = checks_in_level(Level::standard);
    /// Also run `p2p` and `multi-gpu` as several ranks on the first GPU.
    bool loopback = false;
    /// Run the checks that need an idle GPU even if another process uses the GPU.
    bool ignore_other_processes = false;
    /// How long `burn` runs. This is the value of `--duration`.
    Duration burn = std::chrono::minutes(1);
    Duration check_timeout = std::chrono::minutes(2);

    /// Returns the probe's command-line arguments for this suite.
    [[nodiscard]] std::vector<std::string> arguments() const;
    /// Reads the arguments that `arguments` gives. Returns nothing if one of them is invalid.
    [[nodiscard]] static std::optional<Suite> parse(const std::vector<std::string_view>& arguments);

    [[nodiscard]] Duration sample_interval() const;
    /// Returns how long a check may run without sending a sample or its result.
    [[nodiscard]] Duration time_limit(Check check) const;

    bool operator==(const Suite&) const = default;
};

/// One run of a check. `device` is an index into the list of CUDA devices.
struct Task {
    Check check = Check::device_query;
    std::size_t device = 0;
    /// The receiving GPU of a check between two GPUs. In loopback it is the same as `device`.
    std::optional<std::size_t> peer = {};

    [[nodiscard]] bool is_loopback() const { return peer == device; }
    /// Whether the task is a check between GPUs.
    [[nodiscard]] bool is_between_gpus() const { return info_of(check).scope != Scope::each_gpu; }
    /// Whether every GPU takes part in the task.
    [[nodiscard]] bool takes_all_gpus() const { return info_of(check).scope == Scope::all_gpus && !peer; }

    bool operator==(const Task&) const = default;
};

/// Returns the tasks of a suite. The probe runs them all, and gpuvm accepts no report that lacks one.
[[nodiscard]] std::vector<Task> list_tasks(const Suite& suite, std::size_t device_count);

} // namespace gpuvm::protocol
