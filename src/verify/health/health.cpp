#include "verify/health/health.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/protocol/throttling.hpp"
#include "gpuvm/verify/diagnosis.hpp"
#include "verify/health/pcie_link.hpp"

#include <fmt/core.h>

#include <cmath>

namespace gpuvm {
namespace {

using protocol::Metrics;
using protocol::number;
using protocol::value;

// `burn` fails above this share of slowed time. It is not zero, since NVML also reports a hardware slowdown for a
// moment while the clocks change.
constexpr double max_percent_slowed = 10;
// The limits for retired pages and remapped rows are those of NVIDIA's DCGM.
constexpr double retired_pages_limit = 63;
constexpr double max_uncorrected_pages = 15;
constexpr double uncorrected_rows_limit = 512;

constexpr const char* check_cooling = "check the card's cooling and its power cables";
constexpr const char* replace_card = "take the card out of service, and ask its vendor to replace it";

double increase_during_run(const Metrics& metrics, const metric::Integer& counter) {
    const auto before = number(protocol::readings_before(metrics), counter);
    return before ? number(metrics, counter).value_or(*before) - *before : 0;
}

/// Returns the reasons for throttling before and after the checks, without the power cap, at which a healthy card runs
/// under load.
protocol::Names abnormal_throttling(const Metrics& metrics) {
    auto reasons = value(metrics, metric::throttling);
    for (const std::string& earlier : value(protocol::readings_before(metrics), metric::throttling)) {
        if (!has(reasons, earlier)) {
            reasons.push_back(earlier);
        }
    }
    std::erase(reasons, protocol::throttling::power_cap.name);
    return reasons;
}

/// Judges the signs of worn memory for which NVIDIA replaces a card.
void judge_wear(CheckResult& check, const std::string& gpu) {
    const Metrics& metrics = check.metrics;
    const auto fail_worn = [&](const std::string& cause) {
        check.fail({codes::memory_worn, "the memory of " + gpu + " is worn out", cause, replace_card});
    };
    if (value(metrics, metric::remap_failed)) {
        check.fail({codes::remap_failed, gpu + " could not replace a bad row of its memory",
                    "the card has no spare row left in that memory bank", replace_card});
    }
    if (const auto rows = number(metrics, metric::remapped_rows_uncorrected); rows >= uncorrected_rows_limit) {
        fail_worn(fmt::format("the card has replaced {:.0f} rows after uncorrectable errors", *rows));
    }
    if (const auto pages = number(metrics, metric::retired_pages); pages >= retired_pages_limit) {
        fail_worn(fmt::format("the card has retired {:.0f} pages, and NVIDIA's limit is {:.0f}", *pages,
                              retired_pages_limit));
    } else if (const auto bad = number(metrics, metric::retired_pages_uncorrected); bad > max_uncorrected_pages) {
        check.warn({codes::memory_worn, "the memory of " + gpu + " is wearing out",
                    fmt::format("the card has retired {:.0f} pages after uncorrectable errors", *bad),
                    "if the card retires more than one further page in a week, " + std::string(replace_card)});
    }
    if (value(metrics, metric::sram_threshold_exceeded)) {
        fail_worn("the card's SRAM has had more uncorrectable errors than NVIDIA's threshold allows");
    }
    if (value(metrics, metric::memory_unrepairable)) {
        fail_worn("the driver says that the card's memory cannot be repaired");
    }
}

void judge_memory_errors(CheckResult& check, const std::string& gpu) {
    const Metrics& metrics = check.metrics;
    if (const double errors = number(metrics, metric::ecc_uncorrected).value_or(0); errors > 0) {
        const double ever = std::max(errors, number(metrics, metric::ecc_uncorrected_aggregate).value_or(0));
        check.fail(
            {codes::ecc_error, gpu + " has had uncorrectable memory errors",
             fmt::format("{:.0f} since its driver started, {:.0f} of them during this run, and {:.0f} in its lifetime",
                         errors, increase_during_run(metrics, metric::ecc_uncorrected), ever),
             fmt::format("reset the GPU, and if the errors return, {}; {}", retire_card, reset_gpu)});
    }
    if (!value(metrics, metric::remap_failed) &&
        (value(metrics, metric::remap_pending) || value(metrics, metric::repair_pending))) {
        check.warn({codes::remap_pending, gpu + " has bad memory or a bad processing unit that it has not yet replaced",
                    "the card switches to a spare at its next reset", reset_gpu});
    }
    if (const double errors = increase_during_run(metrics, metric::ecc_corrected); errors > 0) {
        check.warn({codes::ecc_corrected, gpu + " corrected memory errors",
                    fmt::format("ECC corrected {:.0f} during this run", errors),
                    "no data was lost; verify again later, and have the card checked if the count keeps rising"});
    }
}

void judge_driver_state(CheckResult& check, const std::string& gpu, bool is_vgpu) {
    const Metrics& metrics = check.metrics;
    const auto is_false = [&](const metric::Flag& flag) { return has_metric(metrics, flag) && !value(metrics, flag); };
    if (const auto action = value(metrics, metric::recovery_action); !action.empty() && action != "none") {
        check.fail({codes::reset_needed, gpu + " needs to recover from an error",
                    fmt::format("the driver asks for the recovery action '{}'", action),
                    action == "reboot"
                        ? "reboot the tested machine; if it is a guest, shut it down and start it again"
                        : "end the processes that use the GPU, and reset it; " + std::string(reset_gpu)});
    }
    if (is_false(metric::inforom_valid)) {
        check.fail({codes::inforom_corrupt, "the infoROM of " + gpu + " is corrupt",
                    "the card keeps its error counts and its list of bad memory in the infoROM",
                    "turn the host off and on; if the infoROM stays corrupt, " + std::string(replace_card)});
    }
    // A whole card under a vGPU driver needs no licence to compute.
    if (is_vgpu && is_false(metric::licensed)) {
        check.fail({codes::vgpu_unlicensed, "the vGPU " + gpu + " has no licence",
                    "the driver slows an unlicensed vGPU down 20 minutes after it starts",
                    "put a client token in the tested machine's /etc/nvidia/ClientConfigToken, and restart "
                    "nvidia-gridd; a guest that has just booted may need a minute to get its licence"});
    }
}

/// Whether the card's protection against heat or a failing power supply is on.
bool has_hardware_slowdown(const Metrics& metrics) {
    const auto reasons = value(metrics, metric::throttling);
    return has(reasons, protocol::throttling::hardware_thermal.name) ||
           has(reasons, protocol::throttling::power_brake.name);
}

void judge_clocks(CheckResult& check) {
    const Metrics& metrics = check.metrics;
    const std::string gpu = check.gpu.str();
    const protocol::Names reasons = abnormal_throttling(metrics);
    const auto hottest = std::max(number(metrics, metric::temperature_c),
                                  number(protocol::readings_before(metrics), metric::temperature_c));
    if (const auto limit = number(metrics, metric::slowdown_c); hottest && limit > 0 && hottest >= limit) {
        check.fail(
            {codes::gpu_hot, gpu + " is overheating",
             fmt::format("the GPU is at {:.0f} C, and it halves its clock at {:.0f} C or more", *hottest, *limit),
             check_cooling});
    } else if (has_hardware_slowdown(protocol::readings_before(metrics)) && has_hardware_slowdown(metrics)) {
        check.fail({codes::gpu_throttled, gpu + " runs at half its clock or less",
                    "NVML reports " + join(reasons) + ", both before and after the checks",
                    std::string(check_cooling) + ", and the server's power supplies"});
    } else if (!reasons.empty()) {
        check.warn({codes::gpu_throttled, gpu + " is throttled to a lower clock", "NVML reports " + join(reasons),
                    check_cooling});
    }
}

/// Warns about too many PCIe replays. As DCGM does, it allows those that one bit error in 10^12 causes, for each minute
/// that has begun.
void judge_replays(CheckResult& check) {
    constexpr double errors_a_minute_for_each_gigatransfer = 0.06;
    constexpr double min_allowed = 8;
    const Metrics& metrics = check.metrics;
    const double gigatransfers = speed_of_generation(number(metrics, metric::link_max_generation)).value_or(0) *
                                 number(metrics, metric::link_max_width).value_or(0);
    const double minutes = std::max(1.0, std::ceil(number(metrics, metric::watched_s).value_or(0) / 60));
    const double allowed =
        minutes * std::max(min_allowed, std::ceil(gigatransfers * errors_a_minute_for_each_gigatransfer));
    if (const double replays = increase_during_run(metrics, metric::pcie_replays); replays > allowed) {
        check.warn(
            {codes::pcie_replays, "the PCIe link of " + check.gpu.str() + " has transmission errors",
             fmt::format(
                 "the link had to send {:.0f} packets again during this run; a healthy link repeats at most {:.0f}",
                 replays, allowed),
             "reseat the card and its riser"});
    }
}

void warn_about_unread_health(CheckResult& check) {
    const auto unread = value(check.metrics, metric::unread);
    if (check.skipped) {
        check.warn({codes::unchecked, "the health of " + check.gpu.str() + " was not read", *check.skipped,
                    "install libnvidia-ml.so.1 from the same release as the driver; to test it on the tested machine, "
                    "run: nvidia-smi"});
    } else if (!unread.empty()) {
        check.warn({codes::unchecked, "a part of the health of " + check.gpu.str() + " was not read",
                    "NVML failed to give " + join(unread),
                    "verify again as root; to see what NVML reports on the tested machine, run: nvidia-smi -q"});
    }
}

} // namespace

void judge_health(CheckResult& check, const GuestFacts& facts, const protocol::CudaDevice& device) {
    // A row keeps only its first failure, so the most severe faults are judged first.
    judge_wear(check, check.gpu.str());
    judge_memory_errors(check, check.gpu.str());
    judge_xids(check, facts, device);
    judge_driver_state(check, check.gpu.str(), facts.is_vgpu(device.address));
    judge_nvlinks(check, facts, device);
    judge_clocks(check);
    judge_replays(check);
    warn_about_unread_health(check);
}

std::optional<Finding> diagnose_health(const Metrics& metrics, const std::string& name, bool is_vgpu) {
    CheckResult check{.name = name_of(protocol::Check::health), .metrics = metrics};
    judge_wear(check, name);
    judge_memory_errors(check, name);
    judge_driver_state(check, name, is_vgpu);
    return check.failure;
}

void judge_burn(CheckResult& check) {
    const protocol::Names reasons = abnormal_throttling(check.metrics);
    const double slowed = number(check.metrics, metric::percent_slowed).value_or(0);
    Finding finding{codes::gpu_throttled, check.gpu.str() + " was throttled to a lower clock under load",
                    "NVML reports " + join(reasons), check_cooling};
    if (slowed > max_percent_slowed) {
        finding.cause += fmt::format(", for {:.0f}% of the time", slowed);
        check.fail(finding);
    } else if (!reasons.empty()) {
        check.warn(finding);
    }
}

} // namespace gpuvm
