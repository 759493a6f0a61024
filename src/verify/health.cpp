#include "gpuvm/verify/health.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/protocol/throttling.hpp"
#include "gpuvm/verify/diagnosis.hpp"

#include <fmt/ranges.h>

#include <array>

namespace gpuvm {
namespace {

using protocol::Metrics;
using protocol::number;
using protocol::value;

// A sound link replays a packet now and then, above all as it changes speed.
constexpr double most_replays = 8;
// NVML also reports a hardware slowdown for a moment while the clocks change.
constexpr double most_percent_slowed = 10;
/// Those that a program's own bug, or its being killed, also causes.
constexpr std::array<std::int64_t, 4> program_xids{13, 31, 43, 45};

constexpr const char* check_cooling = "check the card's cooling and its power cables";

double rise(const Metrics& metrics, const std::string& name) {
    const auto before = number(metrics, name + "_before");
    return before ? number(metrics, name).value_or(*before) - *before : 0;
}

/// Without the power cap, which is how a healthy card runs under load.
protocol::Names harmful_throttling(const Metrics& metrics) {
    auto reasons = value<protocol::Names>(metrics, "throttling");
    for (const std::string& earlier : value<protocol::Names>(metrics, "throttling_before")) {
        if (!has(reasons, earlier)) {
            reasons.push_back(earlier);
        }
    }
    std::erase(reasons, protocol::throttling::power_cap.name);
    return reasons;
}

std::string xid_list(protocol::Numbers xids, bool with_programs) {
    std::erase_if(xids, [&](std::int64_t xid) { return !with_programs && has(program_xids, xid); });
    return fmt::format("{}", fmt::join(xids, ", "));
}

void judge_memory(CheckResult& check) {
    const Metrics& metrics = check.metrics;
    const std::string gpu = check.gpu.str();
    if (const double errors = number(metrics, "ecc_uncorrected").value_or(0); errors > 0) {
        check.fail({codes::ecc_error, gpu + " has had uncorrectable memory errors",
                    fmt::format("{:.0f} since its driver started, {:.0f} of them during this run", errors,
                                rise(metrics, "ecc_uncorrected")),
                    "reset the GPU or restart the guest; if they return, take the card out of service"});
    }
    if (value<bool>(metrics, "remap_failed")) {
        check.fail({codes::remap_failed, gpu + " could not replace a bad row of its memory",
                    "it has no spare row left in that bank", retire_card});
    } else if (value<bool>(metrics, "remap_pending")) {
        check.warn({codes::remap_pending, gpu + " has bad memory that it has yet to replace",
                    "that happens at its next reset", "reset the GPU, or stop the domain and start it again"});
    }
    if (const double errors = rise(metrics, "ecc_corrected"); errors > 0) {
        check.warn({codes::ecc_corrected, gpu + " corrected memory errors",
                    fmt::format("{:.0f} during this run", errors), "watch whether the count keeps rising"});
    }
}

void judge_xids(CheckResult& check, bool in_use) {
    const auto finding = [&](const char* when, const std::string& list) {
        return Finding{codes::xid_error, fmt::format("the driver reported errors of {} {}", check.gpu.str(), when),
                       "Xid " + list, "see that machine's dmesg, and NVIDIA's list of Xid errors"};
    };
    const auto during = value<protocol::Numbers>(check.metrics, "xids");
    if (const std::string ours = xid_list(during, !in_use); !ours.empty()) {
        check.fail(finding("during this run", ours));
    } else if (!during.empty()) {
        check.warn(finding("that another process may have caused", xid_list(during, true)));
    }
    if (const std::string earlier = xid_list(value<protocol::Numbers>(check.metrics, "xids_before"), false);
        !earlier.empty()) {
        check.warn(finding("before this run", earlier));
    }
}

} // namespace

void judge_health(CheckResult& check, bool in_use) {
    const Metrics& metrics = check.metrics;
    const std::string gpu = check.gpu.str();
    judge_memory(check);
    judge_xids(check, in_use);
    const auto hottest = std::max(number(metrics, "temperature_c"), number(metrics, "temperature_c_before"));
    if (const auto limit = number(metrics, "slowdown_c"); hottest && limit > 0 && hottest >= limit) {
        check.fail({codes::gpu_hot, gpu + " is overheating",
                    fmt::format("it is at {:.0f} C, and halves its clock from {:.0f} C", *hottest, *limit),
                    check_cooling});
    } else if (const protocol::Names reasons = harmful_throttling(metrics); !reasons.empty()) {
        check.warn({codes::gpu_throttled, gpu + " is holding its clocks down", join(reasons), check_cooling});
    }
    if (const double replays = rise(metrics, "pcie_replays"); replays > most_replays) {
        check.warn({codes::pcie_replays, "the PCIe link of " + gpu + " is noisy",
                    fmt::format("it sent {:.0f} packets again during this run", replays),
                    "reseat the card and its riser"});
    }
}

void judge_burn(CheckResult& check) {
    const protocol::Names reasons = harmful_throttling(check.metrics);
    const double slowed = number(check.metrics, "percent_slowed").value_or(0);
    Finding finding{codes::gpu_throttled, check.gpu.str() + " held its clocks down under load", join(reasons),
                    check_cooling};
    if (slowed > most_percent_slowed) {
        finding.cause += fmt::format(", for {:.0f}% of the time", slowed);
        check.fail(finding);
    } else if (!reasons.empty()) {
        check.warn(finding);
    }
}

} // namespace gpuvm
