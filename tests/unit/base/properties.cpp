// Property tests: each tries many random inputs. GPUVM_SEED repeats a run.

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/process/process.hpp"
#include "gpuvm/base/relaxed_json.hpp"
#include "gpuvm/base/user_file.hpp"
#include "gpuvm/domain/xml.hpp"
#include "gpuvm/host/dump.hpp"
#include "support/seeded_random.hpp"

#include <fmt/core.h>

#include <bit>

namespace gpuvm::test {
namespace {

PciAddress random_address(SeededRandom& random) {
    return {random.one_in(2) ? 0 : random.between<std::uint32_t>(0, UINT32_MAX), random.between<std::uint8_t>(0, 255),
            random.between<std::uint8_t>(0, 31), random.between<std::uint8_t>(0, 7)};
}

std::string with_random_case(std::string text, SeededRandom& random) {
    for (char& letter : text) {
        letter = random.one_in(2) ? static_cast<char>(std::toupper(letter)) : letter;
    }
    return text;
}

/// Decodes text that must be valid UTF-8.
std::u32string code_points(std::string_view text) {
    std::u32string points;
    for (const char letter : text) {
        const auto byte = static_cast<unsigned char>(letter);
        if (const int ones = std::countl_one(byte); ones == 1) {
            points.back() = points.back() << 6U | (byte & 0x3fU);
        } else {
            points.push_back(byte & (0x7fU >> ones));
        }
    }
    return points;
}

std::string as_utf16(std::string_view text, bool big_endian) {
    std::string bytes;
    const auto add = [&](char32_t unit) {
        bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
        bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
    };
    for (const char32_t point : code_points(text)) {
        if (point > 0xffff) {
            add(0xd800 + ((point - 0x10000) >> 10U));
            add(0xdc00 + (point & 0x3ffU));
        } else {
            add(point);
        }
    }
    return bytes;
}

/// Returns the text as an editor might save it: with any line ends, in UTF-8 or UTF-16, and with a byte-order mark.
std::string encode_randomly(std::string text, SeededRandom& random) {
    text.append(random.pick({"", "\n", "\n \n"}));
    const char* line_end = random.pick({"\n", "\r\n"});
    std::string saved;
    for (const char letter : text) {
        saved += letter == '\n' ? line_end : std::string(1, letter);
    }
    return random.one_in(2) ? random.pick({"", "\ufeff"}) + saved : as_utf16("\ufeff" + saved, random.one_in(2));
}

std::string random_space_or_comment(SeededRandom& random) {
    return random.pick({"", "", " ", "\n", "\t", "/* \", ] */", "// \", }\n"});
}

/// Formats a value as a person might type it, with white space, comments and trailing commas.
std::string format_randomly(const Json& value, SeededRandom& random) {
    std::string text = random_space_or_comment(random);
    if (value.is_structured()) {
        Strings parts;
        for (const auto& member : value.items()) {
            parts.push_back((value.is_object() ? '"' + member.key() + "\":" : "") +
                            format_randomly(member.value(), random));
        }
        text += (value.is_object() ? "{" : "[") + join(parts, ",") + (!parts.empty() && random.one_in(2) ? "," : "");
        text += random_space_or_comment(random) + (value.is_object() ? "}" : "]");
    } else {
        text += value.dump(-1, ' ', random.one_in(2));
    }
    return text + random_space_or_comment(random);
}

} // namespace

TEST_CASE("any address round-trips through each of its spellings") {
    SeededRandom random;
    CAPTURE(random.seed());
    for (int round = 0; round < 1000; ++round) {
        const PciAddress address = random_address(random);
        const std::string rest = fmt::format("{:02x}:{:02x}.{}", address.bus, address.slot, address.function);
        Strings spellings{address.str(), address.libvirt_name(), fmt::format("{:08x}:{}", address.domain, rest)};
        if (address.domain == 0) {
            spellings.push_back(rest);
        }
        if (address.function == 0) {
            spellings.push_back(spellings.back().substr(0, spellings.back().find('.')));
        }
        for (const std::string& spelling : spellings) {
            const std::string text = with_random_case(spelling, random);
            CAPTURE(text);
            REQUIRE(PciAddress::parse(text) == address);
            REQUIRE_FALSE(PciId::parse(text));
        }
    }
}

TEST_CASE("any duration round-trips, and is the sum of its parts") {
    using namespace std::chrono_literals;
    SeededRandom random;
    CAPTURE(random.seed());
    for (int round = 0; round < 1000; ++round) {
        Duration total{};
        std::string text;
        for (const auto& [unit, length] :
             {std::pair<const char*, Duration>{"d", 24h}, {"h", 1h}, {"m", 1min}, {"s", 1s}, {"ms", 1ms}}) {
            if (const int count = random.between(0, 300); text.empty() || random.one_in(2)) {
                total += count * length;
                text += fmt::format("{}{}{}", count, unit, random.pick({"", " "}));
            }
        }
        text = with_random_case(text, random);
        CAPTURE(text);
        REQUIRE(parse_duration(text) == total);
        REQUIRE(parse_duration(format_duration(total)) == total);
    }
}

TEST_CASE("any quoted text is one unchanged word to a real shell") {
    SeededRandom random;
    CAPTURE(random.seed());
    std::string script = "printf '%s\\0'";
    Strings sent;
    for (int round = 0; round < 500; ++round) {
        sent.push_back(random.one_in(2) ? random.bytes(1) : random.text(2));
        script += " " + shell_quote(sent.back());
    }
    const ProgramResult shell = run_program({{"/bin/sh", "-c", script}}, Duration(10000));
    const auto received = split(shell.output, '\0');
    for (std::size_t index = 0; index < sent.size(); ++index) {
        REQUIRE(received.at(index) == sent[index]);
    }
    CHECK(received.size() == sent.size() + 1);
}

TEST_CASE("printable returns no control character for any input") {
    SeededRandom random;
    CAPTURE(random.seed());
    const auto is_control = [](char32_t point) {
        return point < U' ' || (point >= 0x7f && point < 0xa0) || (point >= 0x202a && point <= 0x202e) ||
               (point >= 0x2066 && point <= 0x2069);
    };
    for (int round = 0; round < 2000; ++round) {
        const std::string shown = printable(random.bytes());
        CAPTURE(shown);
        REQUIRE(is_utf8(shown));
        const std::u32string points = code_points(shown);
        REQUIRE(std::none_of(points.begin(), points.end(), is_control));
        REQUIRE(printable(shown) == shown);
    }
}

TEST_CASE("any text round-trips through an XML attribute") {
    SeededRandom random;
    CAPTURE(random.seed());
    for (int round = 0; round < 500; ++round) {
        const std::string text = random.text(random.one_in(20) ? 5000 : 12);
        const XmlDocument document("<a/>", "made up");
        document.root().set("key", text);
        REQUIRE(XmlDocument(document.str(), "saved").root().attribute("key").value() == text);
    }
}

TEST_CASE("a host dump is the same however it is typed and saved") {
    SeededRandom random;
    CAPTURE(random.seed());
    const TempFolder tree;
    Host host = read_host_dump(GPUVM_SOURCE_FOLDER "/configs/host.json");
    for (int round = 0; round < 40; ++round) {
        host.kernel_arguments = {random.text(1)};
        host.devices.at(at("81:00")).model = random.text();
        const std::string typed = format_randomly(dump_host(host), random);
        CAPTURE(typed);
        tree.write("host.json", encode_randomly(typed, random));
        REQUIRE(read_host_dump(tree.root() / "host.json") == host);
    }
}

TEST_CASE("XML is the same however it is saved") {
    SeededRandom random;
    CAPTURE(random.seed());
    const TempFolder tree;
    for (int round = 0; round < 200; ++round) {
        const XmlDocument document(std::string(random.pick({"", "<?xml version='1.0'?>"})) +
                                       "<domain>\n  <!-- \u00e9\n  -->\n  <title>a\nb</title>\n</domain>",
                                   "made up");
        for (int left = random.pick({1, 200}); left > 0; --left) { // The parser reads a long file in several chunks.
            document.root().add("entry", {{"value", random.text()}});
        }
        const std::string clean = document.str();
        tree.write("domain.xml", encode_randomly(clean, random));
        const std::string text = read_user_file(tree.root() / "domain.xml", limits::xml_bytes, codes::bad_xml);
        REQUIRE(XmlDocument(text, "saved").str() == clean);
    }
}

} // namespace gpuvm::test
