#include "gpuvm/base/user_json.hpp"

#include "cli/options/config.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/domain/definition.hpp"
#include "gpuvm/host/dump.hpp"
#include "support/test.hpp"

#include <set>

namespace gpuvm::test {
namespace {

template <typename T>
T read(const std::string& value) {
    return field<T>(parse_user_json("{\"key\": " + value + "}"), "key");
}

std::string complaint_about(const std::string& config) {
    const Finding finding = thrown_by([&] { return cli::parse_config(without_fence(config), "file"); });
    CHECK(finding.code == codes::bad_config);
    return finding.cause;
}

} // namespace

TEST_CASE("a person's value is read as the type that is asked for") {
    for (const char* value : {"8086", "8086.0", "8.086e3", R"("8086")", R"(" 8086.0 ")"}) {
        CAPTURE(value);
        CHECK(read<int>(value) == 8086);
        CHECK(read<double>(value) == 8086);
    }
    for (const std::string text : {"8086", "030200", "1e10", "1.0", "true", "null", ""}) {
        CHECK(read<std::string>('"' + text + '"') == text);
        CHECK(read<std::string>("\" \\t" + text + "\\u00a0 \"") == text);
    }
    CHECK(read<bool>(R"("True")"));
    CHECK_FALSE(read<bool>(R"(" false")"));
    CHECK(read<std::uint64_t>(R"("18446744073709551615")") == UINT64_MAX);
    CHECK(read<Strings>(R"(["1", " a "])") == Strings{"1", "a"});
    CHECK(read<std::set<int>>(R"(["1", 2.0])") == std::set{1, 2});
    CHECK(read<std::map<std::string, bool>>(R"({"a": "true"})").at("a"));
    CHECK(read<std::vector<PciAddress>>(R"([" 81:00.0 "])") == std::vector{at("81:00")});
}

TEST_CASE("a value with no one reading is refused") {
    for (const char* value : {"1.5", R"("1.5")", R"("010")", R"("1,000")", R"("0x10")", R"("")", R"("n/a")", "true",
                              R"("true")", R"("-1")", R"("1\u00002")", "9007199254740993.0", "[1]"}) {
        CAPTURE(value);
        CHECK_THROWS_AS(read<std::uint64_t>(value), JsonError);
    }
    CHECK_THROWS_AS(read<bool>(R"("1")"), JsonError);
    CHECK_THROWS_AS(read<std::string>("8086"), JsonError);
    CHECK_THROWS_AS(read<Strings>(R"("1")"), JsonError);
}

TEST_CASE("gpuvm's own JSON gets none of that leniency") {
    CHECK_THROWS_AS(parse_json_object(R"({"a": 1,})"), JsonError);
    const Json json = parse_json_object(R"({"point": 1.0, "quoted": "1", "flag": "true", "text": " a "})");
    CHECK_THROWS_AS(field<int>(json, "point"), JsonError);
    CHECK_THROWS_AS(field<int>(json, "quoted"), JsonError);
    CHECK_THROWS_AS(field<bool>(json, "flag"), JsonError);
    CHECK(field<std::string>(json, "text") == " a ");
}

TEST_CASE("a comma may trail a value, and nothing else") {
    CHECK(parse_user_json("{\"a\": [1, /* ] */ ], // \"\n\xc2\xa0}") == parse_json_object(R"({"a": [1]})"));
    CHECK(read<std::string>(R"("\\\",] // ,}",)") == R"(\",] // ,})");
    for (const char* text : {"{,}", R"({"a": [,]})", R"({"a": [1,,]})", R"({"a":,})", "{},", R"({"a": 1,/})"}) {
        CAPTURE(text);
        CHECK_THROWS_AS(parse_user_json(text), JsonError);
    }
}

TEST_CASE("only a whole fence is taken off") {
    CHECK(without_fence("\n```json\r\n{}\r\n```\r\n") == "\n       \r\n{}\r\n   \r\n");
    CHECK(without_fence("~~~~\n<a/>~~~~") == "    \n<a/>    ");
    for (const char* text : {"```", "``````", "```json\n{}", "{}\n```", "```\n{}\n~~~", "```{\n}\n```"}) {
        CHECK(without_fence(text) == text);
    }
}

TEST_CASE("a fault keeps its line behind a fence, comments and trailing commas") {
    for (const char* line_end : {"\n", "\r\n", "\r"}) {
        const Strings lines{"", "```json", "// note", R"({"ssh": {"port": 22,},)", R"("version": })", "```"};
        CHECK(contains(complaint_about(join(lines, line_end)), "line 5, column 12"));
    }
    const std::string xml = without_fence("\n```xml\n<?xml version='1.0'?>\n<network/>\n```\n");
    CHECK(thrown_by([&] { return Definition(xml); }).cause.starts_with("line 4: "));
    CHECK(complaint_about(" \n") == "it is empty");
}

TEST_CASE("a path keeps a space that may be part of its name") {
    CHECK(cli::parse_config(R"({"state_dir": " /srv/a b "})", "file").state_dir == "/srv/a b");
    CHECK(cli::parse_config(R"({"state_dir": "/srv/a b "})", "file").state_dir == "/srv/a b ");
}

TEST_CASE("the IDs in a host dump stay hexadecimal text") {
    const Host host = parse_host_dump(R"({"schema": "1", "architecture": "x86_64", "devices": [
        {"address": "81:00.0", "vendor_id": "8086", "device_id": " 1e30 ", "class": "030200", "iommu_group": "42",
         "bars": [{"index": 1.0, "bytes": "256", "assigned": "false"},]},]})",
                                      "dump");
    const PciDevice& device = host.at(at("81:00"));
    CHECK(device.identity() == PciIdentity{at("81:00"), {0x8086, 0x1e30}, {0x030200}});
    CHECK(device.iommu_group == 42);
    CHECK(device.bars == std::vector<Bar>{{.index = 1, .size = 256, .assigned = false}});
}

} // namespace gpuvm::test
