#include "probe/health_readings.hpp"

#include <algorithm>

// The structs and numbers here are those of nvml.h.
namespace gpuvm::probe {
namespace {

enum class EccKind { corrected, uncorrected };
enum class EccPeriod { since_driver_start, aggregate };

nvml::Answer<unsigned long long> count_ecc_errors(const nvml::Card& card, EccKind kind, EccPeriod period) {
    return card.query<unsigned long long>("nvmlDeviceGetTotalEccErrors", kind, period);
}

nvml::Answer<bool> as_flag(const nvml::Answer<unsigned>& answer) {
    return {answer.result, answer.value != 0};
}

void read_remapped_rows(const nvml::Card& card, HealthReadings& readings) {
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    const auto failed = card.query("nvmlDeviceGetRemappedRows", &corrected, &uncorrected, &pending);
    if (readings.add(metric::remapped_rows, nvml::Answer<unsigned>{failed.result, corrected + uncorrected})) {
        put(readings.metrics, metric::remapped_rows_uncorrected, std::int64_t{uncorrected});
        put(readings.metrics, metric::remap_failed, failed.value != 0);
        put(readings.metrics, metric::remap_pending, pending != 0);
    } else {
        readings.add(metric::remap_pending, as_flag(card.query("nvmlDeviceGetRetiredPagesPendingStatus")));
    }
}

/// Reads the retired pages. Cards before Ampere retire bad pages, while later cards remap bad rows.
void read_retired_pages(const nvml::Card& card, HealthReadings& readings) {
    const auto count_pages = [&](EccKind cause) {
        // The card's table holds 64 pages. NVML gives the count even if the array is too small for all of them.
        std::array<unsigned long long, 64> addresses{};
        unsigned count = addresses.size();
        const int result = card.ask("nvmlDeviceGetRetiredPages", cause, &count, addresses.data());
        return nvml::Answer<unsigned>{result == nvml::insufficient_size ? nvml::success : result, count};
    };
    const auto corrected = count_pages(EccKind::corrected);
    const auto uncorrected = count_pages(EccKind::uncorrected);
    const int result = corrected ? uncorrected.result : corrected.result;
    if (readings.add(metric::retired_pages, nvml::Answer<unsigned>{result, corrected.value + uncorrected.value})) {
        put(readings.metrics, metric::retired_pages_uncorrected, std::int64_t{uncorrected.value});
    }
}

nvml::Answer<bool> is_sram_threshold_exceeded(const nvml::Card& card) {
    /// The layout of NVML's nvmlEccSramErrorStatus_v1_t.
    struct Status {
        unsigned version;
        std::array<unsigned long long, 11> counts;
        unsigned threshold_exceeded;
    };
    Status status{nvml::first_version<Status>, {}, 0};
    const int result = card.ask("nvmlDeviceGetSramEccErrorStatus", &status);
    return {result, status.threshold_exceeded != 0};
}

/// Returns whether a bad memory channel or TPC (a group of SMs) will be replaced at the next reset.
nvml::Answer<bool> is_repair_pending(const nvml::Card& card) {
    /// The layout of NVML's nvmlRepairStatus_v1_t.
    struct Status {
        unsigned version;
        unsigned channel;
        unsigned tpc;
    };
    Status status{nvml::first_version<Status>, 0, 0};
    const int result = card.ask("nvmlDeviceGetRepairStatus", &status);
    return {result, status.channel != 0 || status.tpc != 0};
}

nvml::Answer<std::string> recovery_action(const nvml::Card& card) {
    constexpr unsigned recovery_action_field = 230;
    constexpr std::array<const char*, 5> names{"none", "reset", "reboot", "drain-p2p", "drain-and-reset"};
    const auto action = card.field(recovery_action_field);
    return {action.result, action.value < names.size() ? names.at(action.value) : std::to_string(action.value)};
}

/// Returns the remote end of an NVLink: a GPU's address, "switch", or "unknown".
std::string nvlink_remote_end(const nvml::Card& card, unsigned link) {
    constexpr unsigned nvswitch = 2;
    if (card.query("nvmlDeviceGetNvLinkRemoteDeviceType", link).known() == nvswitch) {
        return "switch";
    }
    const auto address = card.address_from("nvmlDeviceGetNvLinkRemotePciInfo_v2", link);
    return address ? address->str() : "unknown";
}

void read_nvlinks(const nvml::Card& card, HealthReadings& readings) {
    constexpr unsigned max_links = 72;
    constexpr unsigned state_field = 165;
    constexpr unsigned asleep = 2;
    protocol::Names ends;
    protocol::Numbers down;
    int result = nvml::not_supported;
    for (unsigned link = 0; link < max_links; ++link) {
        const auto is_active = card.query("nvmlDeviceGetNvLinkState", link);
        if (is_active.result == nvml::invalid_argument || nvml::means_unsupported(is_active.result)) {
            continue; // The card has no link of that number.
        }
        result = is_active.result;
        if (!is_active) {
            break;
        }
        ends.resize(link, "none");
        ends.push_back(nvlink_remote_end(card, link));
        if (is_active.value == 0 && card.field(state_field, link).known() != asleep) {
            down.push_back(link);
        }
    }
    const auto count = std::ssize(ends) - std::ranges::count(ends, "none");
    if (readings.add(metric::nvlinks, nvml::Answer<std::int64_t>{result, count})) {
        put(readings.metrics, metric::nvlink_ends, ends);
        put(readings.metrics, metric::nvlinks_down, down);
    }
}

/// Returns whether the vGPU driver has a licence. The result is `not_supported` if the driver needs none.
nvml::Answer<bool> is_licensed(const nvml::Card& card) {
    /// The layout of NVML's nvmlGridLicensableFeature_t.
    struct Feature {
        unsigned code;
        unsigned is_licensed;
        std::array<char, 256> names;
        unsigned is_enabled;
        std::array<unsigned, 4> expiry;
    };
    /// The layout of NVML's nvmlGridLicensableFeatures_t.
    struct Features {
        int is_supported;
        unsigned count;
        std::array<Feature, 3> features;
    };
    const auto answer = card.query<Features>("nvmlDeviceGetGridLicensableFeatures_v4");
    if (answer && answer.value.is_supported == 0) {
        return {nvml::not_supported};
    }
    const auto& all = answer.value.features;
    const auto listed = std::span(all).first(std::min<std::size_t>(answer.value.count, all.size()));
    return {answer.result, std::ranges::any_of(listed, [](const Feature& one) { return one.is_licensed != 0; })};
}

} // namespace

bool HealthReadings::has_result(int result) const {
    return std::ranges::any_of(unanswered, [&](const auto& entry) { return entry.second == result; });
}

HealthReadings read_changing_health(const nvml::Card& card) {
    HealthReadings readings;
    readings.add(metric::ecc_corrected, count_ecc_errors(card, EccKind::corrected, EccPeriod::since_driver_start));
    readings.add(metric::ecc_uncorrected, count_ecc_errors(card, EccKind::uncorrected, EccPeriod::since_driver_start));
    readings.add(metric::pcie_replays, card.query("nvmlDeviceGetPcieReplayCounter"));
    readings.add(metric::temperature_c, card.temperature_c());
    readings.add(metric::power_w, card.power_w());
    const auto bits = card.throttling();
    readings.add(metric::throttling, nvml::Answer<protocol::Names>{bits.result, nvml::throttling_names(bits.value)});
    read_remapped_rows(card, readings);
    return readings;
}

void read_final_health(const nvml::Card& card, HealthReadings& readings) {
    constexpr int slowdown = 1;
    readings.add(metric::ecc_corrected_aggregate, count_ecc_errors(card, EccKind::corrected, EccPeriod::aggregate));
    readings.add(metric::ecc_uncorrected_aggregate, count_ecc_errors(card, EccKind::uncorrected, EccPeriod::aggregate));
    read_retired_pages(card, readings);
    readings.add(metric::sram_threshold_exceeded, is_sram_threshold_exceeded(card));
    readings.add(metric::memory_unrepairable, as_flag(card.query("nvmlDeviceGetUnrepairableMemoryFlag_v1")));
    readings.add(metric::repair_pending, is_repair_pending(card));
    readings.add(metric::recovery_action, recovery_action(card));
    readings.add(metric::slowdown_c, card.query("nvmlDeviceGetTemperatureThreshold", slowdown));
    readings.add(metric::power_limit_w, card.power_limit_w());
    readings.add(metric::licensed, is_licensed(card));
    read_nvlinks(card, readings);
    nvml::put_link_limits(readings.metrics, card);
}

nvml::Answer<bool> is_inforom_valid(const nvml::Card& card) {
    const int result = card.ask("nvmlDeviceValidateInforom");
    return {result == nvml::corrupted_inforom ? nvml::success : result, result == nvml::success};
}

} // namespace gpuvm::probe
