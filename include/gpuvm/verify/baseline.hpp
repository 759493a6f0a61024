#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

/// The rates in an earlier report of `verify --json`.
struct Baseline {
    struct Card {
        std::string model;
        std::string uuid;

        bool operator==(const Card&) const = default;
    };

    struct Row {
        protocol::Check check;
        /// Those of the check: one, two, or all.
        std::vector<Card> cards;
        bool loopback = false;
        /// The value of the check's `way_metric`. Rates are compared only over the same way.
        std::optional<std::string> way = {};
        std::map<std::string, double> rates = {};
    };

    /// The metric that names a check's way.
    [[nodiscard]] static const char* way_metric(protocol::Check check) {
        const auto& route = info_of(check).route;
        return route ? route->name : "";
    }

    std::vector<Row> rows;
    /// How many percent slower a rate may be.
    double tolerance = 10;
};

/// Both throw `bad-baseline`, or `format-newer`. `name` is for the message.
[[nodiscard]] Baseline parse_baseline(std::string_view text, const std::string& name);
[[nodiscard]] Baseline read_baseline(const Path& path);

/// Fails each check that has slowed down, and adds a row that says how many rates were compared.
void judge_against(const Baseline& baseline, Verdict& verdict);

} // namespace gpuvm
