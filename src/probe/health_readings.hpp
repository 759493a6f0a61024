#pragma once

#include "probe/nvml.hpp"

namespace gpuvm::probe {

/// NVML's answers for `health`, and the queries that it did not answer.
struct HealthReadings {
    protocol::Metrics metrics;
    /// The nvmlReturn_t of each query without an answer, by the name of its metric.
    std::map<std::string, int> unanswered;

    /// Returns whether there was an answer.
    template <typename T, typename Reading>
    bool add(const protocol::MetricKey<T>& key, const nvml::Answer<Reading>& answer) {
        put_if_known(metrics, key, answer.known());
        if (!answer) {
            unanswered[key.name] = answer.result;
        }
        return bool(answer);
    }

    /// Whether any query returned this.
    [[nodiscard]] bool has_result(int result) const;
};

/// What is read both before and after the checks.
[[nodiscard]] HealthReadings read_changing_health(const nvml::Card& card);
/// Adds what is read only after the checks.
void read_final_health(const nvml::Card& card, HealthReadings& readings);
/// This takes about 70 ms, since the driver reads the card's flash.
[[nodiscard]] nvml::Answer<bool> is_inforom_valid(const nvml::Card& card);

} // namespace gpuvm::probe
