#pragma once

#include "gpuvm/base/duration.hpp"

#include <set>
#include <span>
#include <vector>

/// What gpuvm asks of the probe.
namespace gpuvm::protocol {

enum class Check {
    guest_pci,
    device_query,
    vector_add,
    p2p,
    health,
    memory,
    host_transfer,
    compute,
    concurrency,
    unified_memory,
    multi_gpu,
    burn,
};

enum class Level { quick, standard, stress };

struct CheckInfo {
    Check check;
    std::string_view name;
    /// The lowest that has it.
    Level level;
    bool needs_cuda;
    std::string_view summary;
};

/// In the order of the enumeration.
[[nodiscard]] std::span<const CheckInfo> all_checks();
[[nodiscard]] const CheckInfo& info_of(Check check);
[[nodiscard]] std::string_view name_of(Check check);
[[nodiscard]] std::optional<Check> check_named(std::string_view name);

[[nodiscard]] std::string_view name_of(Level level);
[[nodiscard]] std::set<Check> checks_of(Level level);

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
    [[nodiscard]] bool is_joint() const { return check == Check::p2p || check == Check::multi_gpu; }

    bool operator==(const Task&) const = default;
};

/// The probe runs these, and gpuvm accepts no report that lacks one.
[[nodiscard]] std::vector<Task> tasks_for(const Suite& suite, std::size_t device_count);

} // namespace gpuvm::protocol
