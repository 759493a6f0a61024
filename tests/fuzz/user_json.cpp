// Fuzzes the readers of the configuration, of host dumps and of baselines. Every input is tried as each of the three.

#include "cli/options/config.hpp"
#include "fuzz.hpp"
#include "gpuvm/base/relaxed_json.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/host/dump.hpp"
#include "gpuvm/verify/baseline.hpp"

namespace gpuvm::fuzz {
namespace {

std::optional<Json> try_parse(Json (*parse)(std::string_view), std::string_view text) {
    try {
        return parse(text);
    } catch (const JsonError&) {
        return std::nullopt;
    }
}

void test_syntax(std::string_view text) {
    const auto standard = try_parse(parse_json_object, text);
    const auto relaxed = try_parse(parse_relaxed_json_object, text);
    require(!standard || !relaxed || standard == relaxed, "both parsers read standard JSON as the same value");
}

void test_config(std::string_view text) {
    const auto config =
        unless_refused({codes::bad_config, codes::format_newer}, [&] { return cli::parse_config(text, "file"); });
    if (!config) {
        return;
    }
    const Login& login = config->login;
    require(config->state_dir.is_absolute() && !login.problem(), "a configuration is safe to use");
    const Json clean{{"state_dir", config->state_dir.string()},
                     {"boot_timeout", format_duration(config->boot_timeout)},
                     {"check_timeout", format_duration(config->check_timeout)},
                     {"ssh",
                      {{"user", or_null(login.user)},
                       {"port", or_null(login.port)},
                       {"identity", or_null(login.identity)},
                       {"jump", or_null(login.jump)}}}};
    const cli::Config again = cli::parse_config(dump_json(clean), "file");
    require(again.state_dir == config->state_dir && again.boot_timeout == config->boot_timeout &&
                again.check_timeout == config->check_timeout && again.login == login,
            "a configuration round-trips");
}

void test_dump(std::string_view text) {
    const auto host =
        unless_refused({codes::bad_host_file, codes::format_newer}, [&] { return parse_host_dump(text, "file"); });
    if (host) {
        // This compares dumps and not hosts, because a dump leaves out most fields of a bridge.
        const Json dump = dump_host(*host);
        require(dump_host(parse_host_dump(dump_json(dump), "file")) == dump, "a dump is a fixed point");
    }
}

void test_baseline(std::string_view text) {
    const auto baseline =
        unless_refused({codes::bad_baseline, codes::format_newer}, [&] { return parse_baseline(text, "file"); });
    for (const Baseline::Row& row : baseline.value_or(Baseline{}).rows) {
        require(!row.cards.empty() && !row.rates.empty() && row.rates.begin()->second > 0, "a row can be compared");
    }
}

} // namespace

void test_input(std::string_view input) {
    if (const auto decoded = decode_text(std::string(input))) {
        const std::string& text = *decoded;
        test_syntax(text);
        test_config(text);
        test_dump(text);
        test_baseline(text);
    }
}

} // namespace gpuvm::fuzz
