#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/stored_file.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/base/user_json.hpp"
#include "gpuvm/verify/baseline.hpp"
#include "gpuvm/verify/rates.hpp"

namespace gpuvm {
namespace {

using Cards = std::map<std::optional<PciAddress>, Baseline::Card>;

constexpr int report_schema = 1;

Baseline::Card read_card(const Json& json) {
    return {field<std::string>(json, "name"), field<std::string>(json, "uuid", "")};
}

/// Reports from before there was a list of devices name them only in their `device-query` checks.
Cards read_cards(const Json& report, const std::vector<Json>& checks) {
    Cards cards;
    for (const Json& device : field<std::vector<Json>>(report, "devices", {})) {
        if (field(device, "in_use", false)) {
            throw JsonError("another process was using a GPU, so its rates say nothing");
        }
        cards[field<PciAddress>(device, "gpu")] = read_card(device);
    }
    for (const Json& check : checks) {
        if (field<std::string>(check, "name") == name_of(protocol::Check::device_query) &&
            field<std::string>(check, "status") == name_of(Status::pass)) {
            cards.emplace(field<PciAddress>(check, "gpu"), read_card(field<Json>(check, "metrics")));
        }
    }
    return cards;
}

std::optional<Baseline::Row> read_row(const Json& json, const Cards& cards) {
    const auto check = protocol::check_named(field<std::string>(json, "name"));
    if (!check || field<std::string>(json, "status") != name_of(Status::pass)) {
        return std::nullopt;
    }
    const Json metrics = field(json, "metrics", Json::object());
    const char* way = Baseline::way_metric(*check);
    Baseline::Row row{*check, {}, field(json, "loopback", false), optional_field<std::string>(metrics, way)};
    for (const Rate& rate : all_rates()) {
        if (const double figure = rate.check == check ? field(metrics, rate.metric, 0.0) : 0; figure > 0) {
            row.rates[rate.metric] = figure;
        }
    }
    const auto gpu = optional_field<PciAddress>(json, "gpu");
    for (const auto& address : {gpu, optional_field<PciAddress>(json, "peer")}) {
        if (address && cards.contains(address)) {
            row.cards.push_back(cards.at(address));
        }
    }
    for (const auto& [address, card] : gpu ? Cards() : cards) {
        row.cards.push_back(card);
    }
    return row.rates.empty() || row.cards.empty() ? std::nullopt : std::optional(row);
}

} // namespace

Baseline parse_baseline(std::string_view text, const std::string& name) {
    try {
        const Json report = parse_user_json(text);
        require_known_version(name, field<int>(report, "schema"), report_schema);
        const auto checks = field<std::vector<Json>>(report, "checks");
        const Cards cards = read_cards(report, checks);
        Baseline baseline;
        for (const Json& check : checks) {
            if (const auto row = read_row(check, cards)) {
                baseline.rows.push_back(*row);
            }
        }
        if (baseline.rows.empty()) {
            throw JsonError("no check in it passed with a rate");
        }
        return baseline;
    } catch (const JsonError& error) {
        throw Error(codes::bad_baseline, name + " is no report to compare with", error.what(),
                    "make one on a healthy machine, with 'gpuvm verify --json ... > FILE'");
    }
}

Baseline read_baseline(const Path& path) {
    return parse_baseline(read_user_file(path, limits::json_bytes, codes::bad_baseline), user_file_name(path));
}

} // namespace gpuvm
