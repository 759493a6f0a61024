// Parsing of standard and relaxed JSON, and field lists.

#include "cli/options/config.hpp"
#include "gpuvm/base/relaxed_json.hpp"
#include "gpuvm/host/dump.hpp"
#include "support/test.hpp"

#include <set>

namespace gpuvm::test {
namespace {

/// Reads the JSON text of one value as a T.
template <typename T>
T read_value(const std::string& value) {
    return field<T>(parse_relaxed_json_object("{\"key\": " + value + "}"), "key");
}

/// Returns the reason for which a configuration is refused.
std::string config_error(const std::string& config) {
    const Finding finding = thrown_by([&] { return cli::parse_config(config, "file"); });
    CHECK(finding.code == codes::bad_config);
    return finding.cause;
}

std::string config_with_port(const std::string& port) {
    return R"({"ssh": {"port": )" + port + "}}";
}

struct SamplePort {
    int width = 0;
    int speed = 8;
    std::optional<std::string> label = "unnamed";

    bool operator==(const SamplePort&) const = default;
};

void json_fields(JsonFields& fields, SamplePort& port) {
    fields.required("width", port.width);
    fields.optional("speed", port.speed);
    fields.nullable("label", port.label);
}

} // namespace

TEST_CASE("one field list both writes and reads a struct") {
    const std::vector<SamplePort> ports{{16, 32, "top"}, {4, 8, std::nullopt}};
    const std::string text = R"([{"label":"top","speed":32,"width":16},{"label":null,"speed":8,"width":4}])";
    CHECK(to_json_value(ports).dump() == text);
    CHECK(read_value<std::vector<SamplePort>>(text) == ports);
}

TEST_CASE("an absent or null key leaves an optional field at its default, and empties a nullable field") {
    for (const char* text : {R"({"width": 4, "unknown": 1})", R"({"width": 4, "speed": null, "label": null})"}) {
        CHECK(read_value<SamplePort>(text) == SamplePort{4, 8, std::nullopt});
    }
}

TEST_CASE("an error in a field names the keys and entries that lead to it") {
    using PortsByName = std::map<std::string, std::vector<SamplePort>>;
    CHECK_THROWS_WITH(read_value<PortsByName>(R"({"a": [{"width": 1}, {}]})"),
                      R"("key": "a": entry 2: the key "width" is missing)");
    CHECK_THROWS_WITH(read_value<SamplePort>(R"({"width": 1, "label": 2})"),
                      R"("key": "label": type must be string, but is number)");
}

TEST_CASE("a value is read as the type that is asked for") {
    CHECK(read_value<double>("8.086e3") == 8086);
    CHECK(read_value<std::uint64_t>("18446744073709551615") == UINT64_MAX);
    CHECK(read_value<std::set<int>>("[1, 2]") == std::set{1, 2});
    CHECK(read_value<std::map<std::string, bool>>(R"({"a\u0000b": true})").at(std::string("a\0b", 3)));
    CHECK(read_value<std::vector<PciAddress>>(R"([" 81:00.0 "])") == std::vector{at("81:00")});
    for (const std::string text : {"8086", "030200", "1e10", "1.0", "true", "null", "", " a "}) {
        CHECK(read_value<std::string>('"' + text + '"') == text);
    }
}

TEST_CASE("a value of another type or out of range is refused") {
    for (const char* value : {"1.5", "1.0", "-1", "010", "true", R"("1")", "18446744073709551616", "[1]"}) {
        CAPTURE(value);
        CHECK_THROWS_AS(read_value<std::uint64_t>(value), JsonError);
    }
    for (const char* port : {"70000", "-1", "1.5", "1e300", "true", "\"22\"", "null"}) {
        CAPTURE(port);
        CHECK_THROWS_AS(read_value<std::uint16_t>(port), JsonError);
    }
    CHECK_THROWS_AS(read_value<bool>(R"("1")"), JsonError);
    CHECK_THROWS_AS(read_value<bool>(R"("true")"), JsonError);
    CHECK_THROWS_AS(read_value<std::string>("8086"), JsonError);
    CHECK_THROWS_AS(read_value<Strings>(R"("1")"), JsonError);
}

TEST_CASE("both parsers refuse duplicate keys, deep nesting, NUL bytes, and anything but an object") {
    const auto nested = [](std::size_t depth) {
        return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
    };
    for (const auto parse : {parse_json_object, parse_relaxed_json_object}) {
        CHECK_THROWS_AS(parse(R"({"a": 1, "a": 2})"), JsonError);
        CHECK_THROWS_AS(parse("[]"), JsonError);
        CHECK_NOTHROW(parse(nested(100)));
        CHECK_THROWS_WITH(parse(nested(101)), "it is nested deeper than the limit of 100 levels");
        CHECK_THROWS_WITH(parse(std::string_view("{}\0x", 4)), "line 1, column 3: there is a NUL byte");
    }
}

TEST_CASE("standard JSON has no comments and no trailing commas") {
    CHECK_THROWS_AS(parse_json_object("{} // comment"), JsonError);
    CHECK_THROWS_AS(parse_json_object(R"({"a": 1,})"), JsonError);
}

TEST_CASE("relaxed JSON takes comments anywhere, and a trailing comma only after a value") {
    CHECK(parse_relaxed_json_object("{\"a\" /**/ : [1, /* ] */ ], // \"\n} // end") ==
          parse_json_object(R"({"a": [1]})"));
    CHECK(read_value<std::string>(R"("\\\",] // ,}",)") == R"(\",] // ,})");
    for (const char* text : {"{,}", R"({"a": [,]})", R"({"a": [1,,]})", R"({"a":,})", "{},", R"({"a": 1,/})"}) {
        CAPTURE(text);
        CHECK_THROWS_AS(parse_relaxed_json_object(text), JsonError);
    }
}

TEST_CASE("a syntax error is reported with its line and column") {
    for (const char* line_end : {"\n", "\r\n"}) {
        const Strings lines{"", "// note", R"({"ssh": {"port": 22,},)", R"("version": })"};
        CHECK(config_error(join(lines, line_end)) == "line 4, column 12: invalid value");
    }
    CHECK(config_error("{\n \u00a0\"version\": 1}").starts_with("line 2, column 2: there is a no-break space"));
    CHECK(config_error(" \n") == "it is empty");
}

TEST_CASE("the configuration takes a number in quotes, unless it has more than one meaning") {
    for (const char* port : {"8086", R"("8086")", R"(" 8086 ")"}) {
        CHECK(cli::parse_config(config_with_port(port), "file").login.port == 8086);
    }
    for (const char* port : {"1.5", R"("1.5")", R"("010")", R"("1,000")", R"("0x10")", R"("")", R"("n/a")", "true",
                             R"("true")", R"("-1")", R"("70000")", R"("1\u00002")", "[1]"}) {
        CAPTURE(port);
        CHECK(config_error(config_with_port(port)).starts_with(R"("ssh": "port": expected a whole number)"));
    }
}

TEST_CASE("a path in the configuration is taken exactly as it is written") {
    CHECK(cli::parse_config(R"({"state_dir": "/srv/a b "})", "file").state_dir == "/srv/a b ");
    CHECK(contains(config_error(R"({"state_dir": " /srv/a b "})"), "starts with /"));
}

TEST_CASE("the IDs in a host dump are hexadecimal text, even if they look like numbers") {
    const Host host = parse_host_dump(R"({"schema": 1, "architecture": "x86_64", "devices": [
        {"address": "81:00.0", "vendor_id": "8086", "device_id": "1e30", "class": "030200", "iommu_group": 42,
         "bars": [{"index": 1, "bytes": 256, "assigned": false}, {"index": 2, "bytes": 16},]},]})",
                                      "dump");
    const PciDevice& device = host.at(at("81:00"));
    CHECK(device.identity() == PciIdentity{at("81:00"), {0x8086, 0x1e30}, {0x030200}});
    CHECK(device.iommu_group == 42);
    CHECK(device.bars ==
          std::vector<Bar>{{.index = 1, .size = 256, .assigned = false}, {.index = 2, .size = 16, .assigned = true}});
}

TEST_CASE("a host dump that lists a device twice is refused") {
    const std::string device = R"({"address": "81:00", "vendor_id": "10de", "device_id": "1bb3", "class": "030200"},)";
    const std::string dump = R"({"schema": 1, "architecture": "x86_64", "devices": [)" + device + device + "]}";
    CHECK(thrown_by([&] { return parse_host_dump(dump, "dump"); }).cause ==
          R"("devices": "0000:81:00.0" is listed twice)");
}

} // namespace gpuvm::test
