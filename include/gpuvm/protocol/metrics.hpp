#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

/// A check's figures, by the names that they have in gpuvm's JSON.
namespace gpuvm::protocol {

using Names = std::vector<std::string>;
using Numbers = std::vector<std::int64_t>;
using Metric = std::variant<std::int64_t, double, std::string, bool, Names, Numbers>;
using Metrics = std::map<std::string, Metric>;

/// Whole or not. Empty if it is absent, or no number.
[[nodiscard]] std::optional<double> number(const Metrics& metrics, const std::string& name);
/// Blank if it is absent, or of another type.
template <typename T>
[[nodiscard]] T value(const Metrics& metrics, const std::string& name) {
    const auto found = metrics.find(name);
    const T* held = found != metrics.end() ? std::get_if<T>(&found->second) : nullptr;
    return held != nullptr ? *held : T{};
}

/// To four significant digits, which is more than any measurement has.
[[nodiscard]] double rounded(double figure);
/// To one decimal place.
[[nodiscard]] double percent(double part, double whole);

[[nodiscard]] nlohmann::json metrics_json(const Metrics& metrics);
/// Throws a JSON exception for a value that is no Metric.
[[nodiscard]] Metrics read_metrics(const nlohmann::json& object);

} // namespace gpuvm::protocol
