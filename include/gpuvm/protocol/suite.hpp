#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/protocol/checks.hpp"

#include <set>
#include <span>
#include <vector>

/// What gpuvm asks of the probe.
namespace gpuvm::protocol {

inline constexpr std::size_t most_devices = 128;
/// Of one GPU's `burn`.
inline constexpr int most_samples = 60;

struct Suite {
    std::set<Check> checks = checks_of(Level::standard);
    /// Also run `p2p` and `multi-gpu` as several ranks on the first GPU.
    bool loopback = false;
    /// Run `memory` and `burn` on a GPU that another process uses.
    bool despite_use = false;
    Duration burn = std::chrono::minutes(1);
    Duration check_timeout = std::chrono::minutes(2);

    /// The probe's command line, and back. Empty for anything else.
    [[nodiscard]] std::vector<std::string> arguments() const;
    [[nodiscard]] static std::optional<Suite> parse(const std::vector<std::string_view>& arguments);

    [[nodiscard]] Duration sample_interval() const;
    /// How long that check may be silent.
    [[nodiscard]] Duration time_limit(Check check) const;

    bool operator==(const Suite&) const = default;
};

/// One check on one GPU, which is named by its place in the list of CUDA devices. `multi-gpu` takes them all.
struct Task {
    Check check = Check::device_query;
    std::size_t device = 0;
    /// The receiving GPU of `p2p`.
    std::optional<std::size_t> peer = {};

    [[nodiscard]] bool is_loopback() const { return peer == device; }
    [[nodiscard]] bool is_joint() const { return info_of(check).scope != Scope::each_gpu; }
    /// Whether every GPU takes part in the task.
    [[nodiscard]] bool takes_all_gpus() const { return info_of(check).scope == Scope::all_gpus && !peer; }

    bool operator==(const Task&) const = default;
};

/// The probe runs these, and gpuvm accepts no report that lacks one.
[[nodiscard]] std::vector<Task> tasks_for(const Suite& suite, std::size_t device_count);

} // namespace gpuvm::protocol
