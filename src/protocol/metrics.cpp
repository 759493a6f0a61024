#include "gpuvm/protocol/metrics.hpp"

#include "gpuvm/base/json.hpp"

#include <cmath>

namespace gpuvm::protocol {
namespace {

constexpr std::string_view before_suffix = "_before";

Metric to_metric(const Json& json) {
    if (json.is_number_integer()) {
        return value_as<std::int64_t>(json);
    }
    if (json.is_number()) {
        return json.get<double>();
    }
    if (json.is_boolean()) {
        return json.get<bool>();
    }
    if (json.is_array()) {
        return !json.empty() && json.front().is_number() ? Metric(value_as<Numbers>(json)) : value_as<Names>(json);
    }
    return json.get<std::string>();
}

} // namespace

bool has_metric(const Metrics& metrics, const MetricInfo& key) {
    return metrics.contains(key.name);
}

void put_readings_before(Metrics& metrics, const Metrics& before) {
    for (const auto& [name, reading] : before) {
        metrics[name + std::string(before_suffix)] = reading;
    }
}

Metrics readings_before(const Metrics& metrics) {
    Metrics before;
    for (const auto& [name, reading] : metrics) {
        if (name.ends_with(before_suffix)) {
            before[name.substr(0, name.size() - before_suffix.size())] = reading;
        }
    }
    return before;
}

std::optional<double> number(const Metrics& metrics, const MetricInfo& key) {
    const auto found = metrics.find(key.name);
    if (found == metrics.end()) {
        return std::nullopt;
    }
    if (const auto* whole = std::get_if<std::int64_t>(&found->second)) {
        return static_cast<double>(*whole);
    }
    const auto* real = std::get_if<double>(&found->second);
    return real != nullptr ? std::optional(*real) : std::nullopt;
}

double rounded(double figure) {
    if (!std::isnormal(figure)) {
        return 0;
    }
    double scale = 1;
    while (std::abs(figure) * scale < 1000 && scale < 1e9) {
        scale *= 10;
    }
    return std::round(figure * scale) / scale;
}

double percent(double part, double whole) {
    const double tenths = std::round(part / whole * 1000);
    return std::isfinite(tenths) ? tenths / 10 : 0;
}

Json metrics_json(const Metrics& metrics) {
    Json json = Json::object();
    for (const auto& [name, metric] : metrics) {
        json[name] = std::visit([](const auto& held) { return Json(held); }, metric);
    }
    return json;
}

Metrics read_metrics(const Json& object) {
    Metrics metrics;
    for (const auto& [name, json] : object.get_ref<const Json::object_t&>()) {
        metrics[name] = to_metric(json);
    }
    return metrics;
}

} // namespace gpuvm::protocol
