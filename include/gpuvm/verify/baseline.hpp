#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Compares a verdict's rates with those of an earlier report, for `verify --baseline`.
namespace gpuvm {

/// The rates in an earlier report of `verify --json`.
struct Baseline {
    struct Card {
        std::string model;
        std::string uuid;

        bool operator==(const Card&) const = default;
    };

    /// The rates of one check that passed in the earlier report.
    struct Row {
        protocol::Check check;
        /// The cards that took part in the check: one, two, or all.
        std::vector<Card> cards;
        bool loopback = false;
        /// How the data travelled, such as "NVLink". Rates of other cards are compared only if their data travelled the
        /// same way.
        std::optional<std::string> route = {};
        std::map<std::string, double> rates = {};
    };

    /// Returns the name of the metric that says how a check's data travelled, or an empty string if it has none.
    [[nodiscard]] static const char* route_metric(protocol::Check check) {
        const auto& route = info_of(check).route;
        return route ? route->name : "";
    }

    std::vector<Row> rows;
    /// How many percent slower a rate may be.
    double tolerance = 10;
};

/// Parses a report of `verify --json`. Throws `bad-baseline` or `format-newer`, and calls the file `name` in the
/// message.
[[nodiscard]] Baseline parse_baseline(std::string_view text, const std::string& name);
/// Reads and parses a baseline file. Throws `bad-baseline` or `format-newer`.
[[nodiscard]] Baseline read_baseline(const Path& path);

/// Fails each check that has slowed down, and adds a row that says how many rates were compared.
void compare_with_baseline(const Baseline& baseline, Verdict& verdict);

} // namespace gpuvm
