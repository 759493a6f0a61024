#pragma once

#include "probe/nvml.hpp"

/// The NVML queries of the `health` check.
namespace gpuvm::probe {

/// NVML's answers for `health`, and the queries that it did not answer.
struct HealthReadings {
    protocol::Metrics metrics;
    /// The nvmlReturn_t of each query without an answer, by the name of its metric.
    std::map<std::string, int> unanswered;

    /// Stores an answer as a metric, or notes its error. Returns whether NVML answered.
    template <typename T, typename Reading>
    bool add(const protocol::MetricKey<T>& key, const nvml::Answer<Reading>& answer) {
        put_if_known(metrics, key, answer.known());
        if (!answer) {
            unanswered[key.name] = answer.result;
        }
        return bool(answer);
    }

    /// Whether any query failed with that nvmlReturn_t.
    [[nodiscard]] bool has_result(int result) const;
};

/// Reads the counters and sensors that are compared before and after the checks.
[[nodiscard]] HealthReadings read_changing_health(const nvml::Card& card);
/// Adds the readings that are taken only once, after the checks.
void read_final_health(const nvml::Card& card, HealthReadings& readings);
/// Returns whether the card's infoROM is intact. This takes about 70 ms, since the driver reads the card's flash
/// memory.
[[nodiscard]] nvml::Answer<bool> is_inforom_valid(const nvml::Card& card);

} // namespace gpuvm::probe
