#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

/// The values that a check measures, and typed access to them. checks.hpp defines a key for each metric.
namespace gpuvm::protocol {

using Names = std::vector<std::string>;
using Numbers = std::vector<std::int64_t>;
/// The value of one metric.
using Metric = std::variant<std::int64_t, double, std::string, bool, Names, Numbers>;
/// A check's metrics, by their names in gpuvm's JSON. Read and write them with the functions below.
using Metrics = std::map<std::string, Metric>;

enum class Unit { none, bytes, gb_s, gflops, gops, percent, celsius, watts, mhz, microseconds, seconds };

/// The name and the unit of a metric of any type.
struct MetricInfo {
    /// The name in gpuvm's JSON. Scripts and stored baselines depend on it.
    const char* name = "";
    Unit unit = Unit::none;
};

/// The key of a metric whose value has the type T.
template <typename T>
struct MetricKey : MetricInfo {
    constexpr explicit MetricKey(const char* json_name, Unit its_unit = Unit::none) : MetricInfo{json_name, its_unit} {}

    /// Returns an entry for a braced list of Metrics.
    [[nodiscard]] Metrics::value_type with(T measured) const { return {name, std::move(measured)}; }
};

/// Rounds to four significant digits, which is more than any measurement has.
[[nodiscard]] double rounded(double figure);
/// Returns `part` as a percentage of `whole`, to one decimal place.
[[nodiscard]] double percent(double part, double whole);

/// Sets a metric.
template <typename T>
void put(Metrics& metrics, const MetricKey<T>& key, std::type_identity_t<T> measured) {
    metrics[key.name] = std::move(measured);
}

/// Sets a metric if the reading has a value. A floating-point value is rounded.
template <typename T, typename Reading>
void put_if_known(Metrics& metrics, const MetricKey<T>& key, const std::optional<Reading>& reading) {
    if (!reading) {
        return;
    }
    if constexpr (std::is_floating_point_v<T>) {
        put(metrics, key, rounded(*reading));
    } else {
        static_assert(!std::is_floating_point_v<Reading>, "this metric cannot hold a fraction");
        put(metrics, key, static_cast<T>(*reading));
    }
}

[[nodiscard]] bool has_metric(const Metrics& metrics, const MetricInfo& key);

/// Returns an integer or floating-point metric, or nothing if it is absent or is not a number.
[[nodiscard]] std::optional<double> number(const Metrics& metrics, const MetricInfo& key);

/// Returns a metric, or the empty value of its type if the report lacks it or gives it another type.
template <typename T>
[[nodiscard]] T value(const Metrics& metrics, const MetricKey<T>& key) {
    const auto found = metrics.find(key.name);
    const T* held = found != metrics.end() ? std::get_if<T>(&found->second) : nullptr;
    return held != nullptr ? *held : T{};
}

/// Adds the readings that `health` took before the other checks ran. Their names get the suffix "_before".
void put_readings_before(Metrics& metrics, const Metrics& before);
/// Returns the readings that `put_readings_before` added, under their plain names.
[[nodiscard]] Metrics readings_before(const Metrics& metrics);

[[nodiscard]] nlohmann::json metrics_json(const Metrics& metrics);
/// Reads metrics from a JSON object. Throws a JSON exception for a value that a Metric cannot hold.
[[nodiscard]] Metrics read_metrics(const nlohmann::json& object);

} // namespace gpuvm::protocol
