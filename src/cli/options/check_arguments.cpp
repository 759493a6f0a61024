#include "cli/options/check_arguments.hpp"

#include "cli/options/arguments.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::cli {
namespace {

using protocol::Check;
using protocol::Level;

constexpr const char* see_check_list = "for the list of checks, run: gpuvm verify --list-checks";

/// Returns the items of an option that may be repeated and may also hold a list with commas.
std::vector<std::string_view> list_items(const std::vector<std::string>& values) {
    std::vector<std::string_view> all;
    for (const std::string& value : values) {
        const std::vector<std::string_view> parts = split(value, ',');
        all.insert(all.end(), parts.begin(), parts.end());
    }
    return all;
}

std::set<Check> parse_checks(const std::vector<std::string>& values, std::string_view option) {
    std::vector<std::string> known;
    for (const protocol::CheckInfo& info : protocol::all_checks()) {
        known.emplace_back(info.name);
    }
    std::set<Check> checks;
    for (const std::string_view item : list_items(values)) {
        const std::string name = lower(trim(item));
        const auto check = protocol::check_named(name);
        if (!check) {
            throw Error(codes::usage, fmt::format("{}: there is no check '{}'", option, item), "",
                        suggest(name, known, see_check_list));
        }
        checks.insert(*check);
    }
    return checks;
}

Level parse_level(const std::optional<std::string>& name, Level default_level) {
    for (const Level level : {Level::quick, Level::standard, Level::stress}) {
        if (name == name_of(level)) {
            return level;
        }
    }
    return default_level;
}

double parse_tolerance(std::string_view text) {
    const auto percent = parse_decimal(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)));
    if (!percent || *percent >= 100) {
        throw Error(codes::usage, fmt::format("--tolerance: '{}' is not a percentage below 100", text), "",
                    "write the percentage like 10 or 7.5%");
    }
    return *percent;
}

} // namespace

OptionGroup CheckArguments::checks_group() {
    return {"Choosing the checks",
            {{.names = "--level",
              .target = &level_,
              .value_name = "LEVEL",
              .help = default_level_ == Level::quick
                          ? "Run the checks of this level: quick, standard or stress. Default: quick."
                          : "Run the checks of this level: quick, standard or stress. Default: standard.",
              .choices = {"quick", "standard", "stress"}},
             {"--check", &checks_, "NAME,...",
              "Run only these checks. With --level, run them in addition to that level's checks. `gpuvm verify "
              "--list-checks` shows the names."},
             {"--skip", &skipped_, "NAME,...", "Do not run these checks. The report lists them as skipped."},
             {"--loopback", &loopback_, "",
              "Also run the checks p2p and multi-gpu on a single GPU, which then acts as its own peer."},
             {"--duration", &duration_, "DURATION",
              "Run the check burn for this long. It is part of the level stress. Default: 1m."},
             {"--check-timeout", &check_timeout_, "DURATION",
              "Fail a check that does not answer for this long. Default: 2m."}}};
}

OptionGroup CheckArguments::requirements_group() {
    return {"What the GPUs must meet",
            {{"--require", &requirements_, "NEED,...",
              "Fail unless the GPUs meet these needs. Each is written like one of these: gpus=2, memory=80G, "
              "capability=8.0, cuda=12.4, feature=tensor, check=p2p."},
             {"--baseline", &baseline_, "REPORT",
              "Fail if a GPU is slower than in this file, which is an earlier output of `gpuvm verify --json`.",
              ValueKind::input_file},
             {"--tolerance", &tolerance_, "PERCENT",
              "Allow a GPU to be this much slower than the baseline. Default: 10."}}};
}

Option CheckArguments::force_option() {
    return {"--force", &forced_, "CODE",
            "With gpu-in-use, run memory and burn although another process uses the GPU. With link-degraded, pass "
            "although the PCIe link is degraded."};
}

bool CheckArguments::any_given() const {
    return level_ || !checks_.empty() || !skipped_.empty() || loopback_ || duration_ || !requirements_.empty() ||
           baseline_ || tolerance_;
}

void CheckArguments::choose_checks(Criteria& criteria) const {
    std::set<Check>& checks = criteria.suite.checks;
    checks = parse_checks(checks_, "--check");
    criteria.demanded = parse_level(level_, default_level_) == Level::stress ? checks_in_level(Level::stress) : checks;
    if (level_ || checks.empty()) {
        checks.merge(checks_in_level(parse_level(level_, default_level_)));
    }
    const std::set<Check> skipped = parse_checks(skipped_, "--skip");
    for (const Requirement& requirement : criteria.requirements) {
        const auto* check = std::get_if<Check>(&requirement.need);
        if (check != nullptr && skipped.contains(*check)) {
            throw Error(codes::usage, fmt::format("--require and --skip both name the check {}", name_of(*check)), "",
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
        throw Error(codes::usage, "--skip leaves no check to run", "", see_check_list);
    }
}

Criteria CheckArguments::criteria(const Config& config, const std::vector<Requirement>& more_requirements) const {
    Criteria criteria;
    protocol::Suite& suite = criteria.suite;
    for (const std::string_view text : list_items(requirements_)) {
        criteria.requirements.push_back(parse_requirement(text));
    }
    criteria.requirements.insert(criteria.requirements.end(), more_requirements.begin(), more_requirements.end());
    choose_checks(criteria);
    suite.loopback = loopback_;
    suite.check_timeout = duration_argument(check_timeout_, "--check-timeout").value_or(config.check_timeout);
    suite.burn = duration_argument(duration_, "--duration").value_or(suite.burn);
    if (duration_ && !suite.checks.contains(Check::burn) && !criteria.skipped.contains(Check::burn)) {
        throw Error(codes::usage, "--duration applies only to the check burn, which is not selected", "",
                    "add --level stress or --check burn");
    }
    if (suite.burn < std::chrono::seconds(1)) {
        throw Error(codes::usage, "--duration is less than a second", "", "write the duration like 30s or 10m");
    }
    for (const std::string_view code : list_items(forced_)) {
        if (code != codes::gpu_in_use.name && code != codes::link_degraded.name) {
            throw Error(codes::usage, fmt::format("--force cannot override '{}'", code), "",
                        "for verify, --force accepts only gpu-in-use and link-degraded");
        }
        (code == codes::gpu_in_use.name ? suite.ignore_other_processes : criteria.allow_degraded_link) = true;
    }
    if (tolerance_ && !baseline_) {
        throw Error(codes::usage, "--tolerance applies only together with --baseline", "",
                    "pass --baseline with the report to compare with");
    }
    if (baseline_) {
        criteria.baseline = read_baseline(*baseline_);
        criteria.baseline->tolerance = tolerance_ ? parse_tolerance(*tolerance_) : criteria.baseline->tolerance;
    }
    return criteria;
}

} // namespace gpuvm::cli
