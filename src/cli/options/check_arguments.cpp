#include "cli/options/check_arguments.hpp"

#include "cli/options/arguments.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::cli {
namespace {

using protocol::Check;
using protocol::Level;

/// A repeatable option may also have commas.
std::vector<std::string_view> items(const std::vector<std::string>& values) {
    std::vector<std::string_view> all;
    for (const std::string& value : values) {
        const std::vector<std::string_view> parts = split(value, ',');
        all.insert(all.end(), parts.begin(), parts.end());
    }
    return all;
}

std::set<Check> named_checks(const std::vector<std::string>& values, std::string_view option) {
    std::vector<std::string> known;
    for (const protocol::CheckInfo& info : protocol::all_checks()) {
        known.emplace_back(info.name);
    }
    std::set<Check> checks;
    for (const std::string_view item : items(values)) {
        const std::string name = lower(trim(item));
        const auto check = protocol::check_named(name);
        if (!check) {
            throw Error(codes::usage, fmt::format("{}: there is no check '{}'", option, item), "",
                        suggest(name, known, "see 'gpuvm verify --list-checks'"));
        }
        checks.insert(*check);
    }
    return checks;
}

Level named_level(const std::optional<std::string>& name, Level otherwise) {
    for (const Level level : {Level::quick, Level::standard, Level::stress}) {
        if (name == name_of(level)) {
            return level;
        }
    }
    return otherwise;
}

double tolerance_of(std::string_view text) {
    const auto percent = parse_decimal(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)));
    if (!percent || *percent >= 100) {
        throw Error(codes::usage, fmt::format("--tolerance: '{}' is not a percentage below 100", text), "",
                    "write it like 10 or 7.5%");
    }
    return *percent;
}

} // namespace

void CheckArguments::declare(Syntax& syntax, Level default_level) {
    default_level_ = default_level;
    syntax.options.insert(
        syntax.options.end(),
        {{"--level",
          &level_,
          "LEVEL",
          fmt::format("quick, standard or stress ({})", name_of(default_level)),
          false,
          Meaning::plain,
          {"quick", "standard", "stress"}},
         {"--check", &checks_, "NAME,...", "run only these checks; with --level, these as well"},
         {"--skip", &skipped_, "NAME,...", "leave these checks out"},
         {"--loopback", &loopback_, "", "also run p2p and multi-gpu as several ranks on one GPU"},
         {"--duration", &duration_, "DURATION", "how long burn runs (1m)"},
         {"--check-timeout", &check_timeout_, "DURATION", "how long one check may take (2m)"},
         {"--require", &requirements_, "NEED,...",
          "fail with less than gpus=2, memory=80G, capability=8.0, cuda=12.4, feature=tensor or check=p2p"},
         {"--baseline", &baseline_, "REPORT", "fail if slower than this earlier output of 'verify --json'", false,
          Meaning::input},
         {"--tolerance", &tolerance_, "PERCENT", "how much slower than the baseline is fine (10)"}});
}

Option CheckArguments::force_option() {
    return {"--force", &forced_, "CODE", "go ahead despite gpu-in-use, or pass despite link-degraded"};
}

bool CheckArguments::are_given() const {
    return level_ || !checks_.empty() || !skipped_.empty() || loopback_ || duration_ || !requirements_.empty() ||
           baseline_ || tolerance_;
}

void CheckArguments::choose_checks(Criteria& criteria) const {
    std::set<Check>& checks = criteria.suite.checks;
    checks = named_checks(checks_, "--check");
    criteria.demanded = named_level(level_, default_level_) == Level::stress ? checks_of(Level::stress) : checks;
    if (level_ || checks.empty()) {
        checks.merge(checks_of(named_level(level_, default_level_)));
    }
    const std::set<Check> skipped = named_checks(skipped_, "--skip");
    for (const Requirement& requirement : criteria.requirements) {
        const auto* check = std::get_if<Check>(&requirement.need);
        if (check != nullptr && skipped.contains(*check)) {
            throw Error(codes::usage, fmt::format("--require and --skip both name {}", name_of(*check)), "",
                        "leave one out");
        }
        if (check != nullptr) {
            checks.insert(*check);
        }
    }
    for (const Check check : skipped) {
        if (checks.erase(check) != 0) {
            criteria.skipped.insert(check);
        }
    }
    if (checks.empty()) {
        throw Error(codes::usage, "--skip leaves no check to run", "", "see 'gpuvm verify --list-checks'");
    }
}

Criteria CheckArguments::criteria(const Config& config, const std::vector<Requirement>& needs) const {
    Criteria criteria;
    protocol::Suite& suite = criteria.suite;
    for (const std::string_view text : items(requirements_)) {
        criteria.requirements.push_back(parse_requirement(text));
    }
    criteria.requirements.insert(criteria.requirements.end(), needs.begin(), needs.end());
    choose_checks(criteria);
    suite.loopback = loopback_;
    suite.check_timeout = duration_argument(check_timeout_, "--check-timeout").value_or(config.check_timeout);
    suite.burn = duration_argument(duration_, "--duration").value_or(suite.burn);
    if (duration_ && !suite.checks.contains(Check::burn) && !criteria.skipped.contains(Check::burn)) {
        throw Error(codes::usage, "--duration is for burn, which is not among the checks", "",
                    "add --level stress or --check burn");
    }
    if (suite.burn < std::chrono::seconds(1)) {
        throw Error(codes::usage, "--duration is less than a second", "", "write it like 30s or 10m");
    }
    for (const std::string_view code : items(forced_)) {
        if (code != codes::gpu_in_use.name && code != codes::link_degraded.name) {
            throw Error(codes::usage, fmt::format("--force cannot override '{}'", code), "",
                        "it accepts gpu-in-use and link-degraded");
        }
        (code == codes::gpu_in_use.name ? suite.despite_use : criteria.despite_link) = true;
    }
    if (tolerance_ && !baseline_) {
        throw Error(codes::usage, "--tolerance is for --baseline", "", "name a report to compare with");
    }
    if (baseline_) {
        criteria.baseline = read_baseline(*baseline_);
        criteria.baseline->tolerance = tolerance_ ? tolerance_of(*tolerance_) : criteria.baseline->tolerance;
    }
    return criteria;
}

} // namespace gpuvm::cli
