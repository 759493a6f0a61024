#pragma once

#include "probe/nvml.hpp"

namespace gpuvm::probe {

/// NVML's answers for `health`, and the queries that it did not answer.
struct HealthReadings {
    protocol::Metrics metrics;
    /// The nvmlReturn_t of each query without an answer, by the name of its metric.
    std::map<std::string, int> unanswered;

    /// Returns whether there was an answer.
    template <typename T>
    bool add(const std::string& name, const nvml::Answer<T>& answer) {
        nvml::put(metrics, name, answer.known());
        if (!answer) {
            unanswered[name] = answer.result;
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
