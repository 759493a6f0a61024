// The parsers and formatters of short texts, such as addresses, durations and SSH destinations.

#include "gpuvm/base/diff.hpp"
#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/number_set.hpp"
#include "gpuvm/base/process/process.hpp"
#include "gpuvm/guest/addresses.hpp"
#include "gpuvm/guest/ssh/login.hpp"
#include "support/test.hpp"

namespace gpuvm::test {

TEST_CASE("an address may be spelled as any tool prints it") {
    for (const char* text : {"af:00.0", "AF:00.0", "0000:af:00.0", "af:00", "0000:af:00", "pci_0000_af_00_0",
                             "PCI_0000_AF_00_0", "00000000:AF:00.0", " af:00.0\r\n"}) {
        CAPTURE(text);
        CHECK(at(text).str() == "0000:af:00.0");
    }
    CHECK(at("10000:e1:1f.7").libvirt_name() == "pci_10000_e1_1f_7");
    for (const char* text : {"", "81", "81:20.0", "81:00.8", "181:00.0", "81:00.", "81:00.0.0", "0:0:81:00.0",
                             "0x81:00", "-1:00.0", "10de:1bb3", "pci_81_00_0", "100000000:81:00.0"}) {
        CAPTURE(text);
        CHECK_FALSE(PciAddress::parse(text));
    }
    CHECK(PciId::parse("[10DE:1BB3]") == PciId{0x10de, 0x1bb3});
    CHECK_FALSE(PciId::parse("81:00"));
}

TEST_CASE("a duration is parsed in any unit, and formatted in the largest that fits") {
    using namespace std::chrono_literals;
    CHECK(parse_duration("90s") == 90s);
    CHECK(parse_duration("90") == 90s);
    CHECK(parse_duration("1H 30m") == 90min);
    CHECK(parse_duration("1.5m") == 90s);
    CHECK(parse_duration("250ms") == 250ms);
    for (const char* text : {"", "s", "-1s", "5x", "1m30", "1.2.3s", "1e9s", "400d", "inf"}) {
        CAPTURE(text);
        CHECK_FALSE(parse_duration(text));
    }
    CHECK(format_duration(120s) == "2m");
    CHECK(format_duration(1500ms) == "1500ms");
}

TEST_CASE("printable text keeps letters and escapes control characters") {
    CHECK(printable("größe") == "größe");
    CHECK(printable("a\x1b[0m\n\xff\xc2\x9b\xc0\xaf") == R"(a\x1b[0m\x0a\xff\xc2\x9b\xc0\xaf)");
}

TEST_CASE("a quoted word reaches a real shell unchanged") {
    for (const std::string word : {"", "plain", "it's \"$(true)\" `true` \\ *\n;"}) {
        CHECK(run_program({{"sh", "-c", "printf %s " + shell_quote(word)}}, Duration(10000)).output == word);
    }
}

TEST_CASE("a suggestion is made only for a likely slip") {
    const Strings known{"show", "list", "attach", "detach", "doctor", "dump-host", "quarantine", "--json", "-v"};
    const std::vector<std::pair<const char*, std::string>> slips{
        {"shwo", "show"},       {"lst", "list"},       {"LIST", "list"},
        {"atach", "attach"},    {"dettach", "detach"}, {"qarantene", "quarantine"},
        {"quar", "quarantine"}, {"--jsno", "--json"},  {"-V", "-v"}};
    for (const auto& [typed, meant] : slips) {
        CHECK(suggest(typed, known, "none") == "did you mean '" + meant + "'?");
    }
    for (const char* typed : {"stop", "start", "launch", "attic", "d", "", "-x", "--", "--yaml", "guarantee"}) {
        CAPTURE(typed);
        CHECK(suggest(typed, known, "none") == "none");
    }
    CHECK(suggest("mem", {"memory", "memtest"}, "none") == "none");
}

TEST_CASE("a set of CPUs is parsed and formatted in libvirt's notation") {
    CHECK(parse_number_set("0-3,^2, 8") == NumberSet{0, 1, 3, 8});
    CHECK(format_number_set({0, 1, 3, 5, 6, 7}) == "0-1,3,5-7");
    for (const char* text : {"3-1", "1-2-3", "x", "-1", "16384"}) {
        CHECK_FALSE(parse_number_set(text));
    }
}

TEST_CASE("a diff has hunks with two lines of context") {
    CHECK(unified_diff("a\n", "a\n").empty());
    CHECK(unified_diff("", "a\n") == "@@ -0,0 +1,1 @@\n+a\n");
    CHECK(unified_diff("a\nb\nc\nd\ne\nf\ng\n", "x\nb\nc\nd\ne\nf\ng\nh\n") ==
          "@@ -1,3 +1,3 @@\n-a\n+x\n b\n c\n@@ -6,2 +6,3 @@\n f\n g\n+h\n");
}

TEST_CASE("an SSH destination is split into its parts, and an unsafe jump host is refused") {
    CHECK(parse_destination("host") == Login{"host"});
    CHECK(parse_destination("me@corp@host:2222") == Login{"host", "me@corp", 2222});
    CHECK(parse_destination("ssh://me@[fd00::1]:22/") == Login{"fd00::1", "me", 22});
    CHECK(parse_destination("fd00::1") == Login{"fd00::1"});
    CHECK_FALSE(Login{.jump = "me@one:22,[fd00::1]:22"}.problem());
    for (const char* jump : {"-oProxyCommand=x", "a,-b", "me@-b", "a b", "$(x)"}) {
        CHECK(Login{.jump = jump}.problem());
    }
}

TEST_CASE("only addresses on the domain's own interfaces are tried") {
    const std::vector<virt::InterfaceAddress> reported{
        {"own", "fe80::1"},     {"own", "fd00::5"},          {"docker", "172.17.0.1"},
        {"own", "127.0.0.1"},   {"own", "::ffff:127.0.0.1"}, {"own", "10.0.0.5"},
        {"own", "169.254.1.1"}, {"own", "-oProxyCommand"},   {"own", "10.0.0.5"}};
    CHECK(usable_addresses(reported, {"own"}) == Strings{"10.0.0.5", "fd00::5"});
}

} // namespace gpuvm::test
