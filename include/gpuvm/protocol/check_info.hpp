#pragma once

#include "gpuvm/protocol/device.hpp"
#include "gpuvm/protocol/fault_kind.hpp"
#include "gpuvm/protocol/metrics.hpp"

#include <array>

/// The properties that a check of `verify` has. checks.hpp gives them for each check.
namespace gpuvm::protocol {

enum class Check;

/// The values of `--level`. Each level also has the checks of the levels before it.
enum class Level { quick, standard, stress };

/// Which GPUs take part in one run of a check. Only the failure of an `each_gpu` check can be a card's own fault, and
/// so put the card in quarantine: between GPUs, the peer or the board may be at fault.
enum class Scope { each_gpu, each_pair, all_gpus };

/// When the probe runs a check. The stages follow each other in this order.
enum class Stage {
    /// The probe runs nothing. gpuvm judges the check from the facts that the probe always collects.
    discovery,
    /// All GPUs run the check at the same time, each in its own process.
    parallel,
    /// One GPU runs the check at a time, since it measures links or host memory that the GPUs share.
    serial,
    /// One process holds every GPU. Every check whose scope is not `each_gpu` runs here.
    between_gpus,
    /// All GPUs run the check at the same time, after the other measurements, since it heats the cards.
    full_load,
    /// A GPU's health monitor answers the check from NVML, after all other checks.
    final_readings,
};

/// A list of up to `Capacity` items that can be built at compile time.
template <typename T, std::size_t Capacity>
class FixedList {
public:
    constexpr FixedList() = default;
    constexpr FixedList(std::initializer_list<T> items) {
        for (const T& item : items) {
            items_.at(size_++) = item;
        }
    }

    [[nodiscard]] constexpr const T* begin() const { return items_.data(); }
    [[nodiscard]] constexpr const T* end() const { return items_.data() + size_; }

private:
    std::array<T, Capacity> items_{};
    std::size_t size_ = 0;
};

/// A feature that a check needs, and the reason that is given when a GPU without it skips the check.
struct RequiredFeature {
    Feature feature;
    std::string_view skip_reason;
};

/// One metric in the text output, with the words around it. The value is printed with its unit.
struct DisplayedMetric {
    std::string_view before;
    MetricInfo metric;
    std::string_view after = {};
    bool starts_line = false;
};

[[nodiscard]] constexpr DisplayedMetric on_new_line(DisplayedMetric displayed) {
    displayed.starts_line = true;
    return displayed;
}

using DisplayedMetrics = FixedList<DisplayedMetric, 24>;

/// The description of one check.
struct CheckInfo {
    /// The check that is described. `all_checks` fills this in.
    Check check = {};
    /// The name in options, in output and in the cards' records.
    std::string_view name = {};
    /// What a pass shows, for `verify --list-checks`.
    std::string_view summary = {};
    /// The lowest level that runs the check.
    Level level = Level::standard;
    Scope scope = Scope::each_gpu;
    Stage stage = Stage::parallel;
    /// The check runs in a CUDA worker, and has a `run_check` in src/probe/checks/. A verdict passes only if at least
    /// one such check has passed.
    bool needs_cuda = true;
    std::optional<RequiredFeature> needs_feature = {};
    /// The check could harm another process on the GPU, so it is skipped there unless the user forces it.
    bool needs_idle_gpu = false;
    /// The check calls `CheckContext::second_process`.
    bool uses_second_process = false;
    /// The check runs for `--duration` and sends samples. Its time limit then applies to each sample. Every other check
    /// must end within `--check-timeout`.
    bool runs_for_duration = false;
    /// The fault, and so the finding code, that the check gives for wrong data.
    FaultKind wrong_result = FaultKind::wrong_result;
    /// The metrics for which more is better, and which are steady enough to compare. They are compared with a baseline
    /// and with other GPUs of the same model, and are kept in the card's record.
    FixedList<MetricInfo, 8> rates = {};
    /// The rates depend on the host's memory and NUMA layout too, so comparisons with other cards allow more.
    bool rates_depend_on_host = false;
    /// The metric that says how data travelled. Rates of other cards are compared only if theirs travelled the same
    /// way.
    std::optional<MetricKey<std::string>> route = {};
    /// What the text output shows of a pass. A metric that is absent is left out, with its words.
    DisplayedMetrics display = {};
};

} // namespace gpuvm::protocol
