#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace gpuvm {
namespace {

constexpr std::string_view white_space = " \t\r\n";

/// A Unicode code point, and the number of bytes that it takes in UTF-8.
struct CodePoint {
    char32_t value;
    std::size_t length;
};

/// Decodes the first character of a text that is not empty. Returns nothing if it is not valid UTF-8.
std::optional<CodePoint> first_code_point(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text.front());
    if (lead < 0x80) {
        return CodePoint{lead, 1};
    }
    const std::size_t length = lead >= 0xf0 ? 4 : (lead >= 0xe0 ? 3 : 2);
    if (lead < 0xc0 || lead > 0xf4 || text.size() < length) {
        return std::nullopt;
    }
    char32_t value = lead & (0x7fU >> length);
    for (const char byte : text.substr(1, length - 1)) {
        if ((static_cast<unsigned char>(byte) & 0xc0U) != 0x80) {
            return std::nullopt;
        }
        value = value << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
    }
    constexpr std::array<char32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
    if (value < smallest.at(length) || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff)) {
        return std::nullopt;
    }
    return CodePoint{value, length};
}

/// Returns true for control characters, and for the characters that change the direction of text.
bool is_control(char32_t value) {
    const bool reorders_text = (value >= 0x202a && value <= 0x202e) || (value >= 0x2066 && value <= 0x2069);
    return value < 0x20 || (value >= 0x7f && value <= 0x9f) || reorders_text;
}

/// Counts the insertions, deletions, replacements and swaps of two neighbouring letters that turn one word into the
/// other. This is the optimal string alignment distance.
std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    std::vector<std::size_t> one_up = row;
    for (std::size_t i = 1; i <= from.size(); ++i) {
        const std::vector<std::size_t> two_up = std::exchange(one_up, row);
        row[0] = i;
        for (std::size_t j = 1; j <= to.size(); ++j) {
            row[j] = std::min({one_up[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1), one_up[j] + 1, row[j - 1] + 1});
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
                row[j] = std::min(row[j], two_up[j - 2] + 1);
            }
        }
    }
    return row.back();
}

/// Returns an option's name without its leading dashes, which say nothing about how alike two options are.
std::string_view without_dashes(std::string_view word) {
    return word.substr(std::min(word.find_first_not_of('-'), word.size()));
}

/// Returns the candidate that `word`, in lower case, misspells least. Returns null if none is close enough.
const std::string* find_misspelt(std::string_view word, const std::vector<std::string>& candidates) {
    constexpr std::size_t short_word = 3; // In a shorter word, one edit gives an unrelated word.
    constexpr std::size_t long_word = 8;
    const std::size_t letters = without_dashes(word).size();
    std::size_t too_many_edits = 1 + (letters >= short_word ? 1U : 0U) + (letters >= long_word ? 1U : 0U);
    const std::string* nearest = nullptr;
    for (const std::string& candidate : candidates) {
        if (const std::size_t edits = edit_distance(word, lower(candidate)); edits < too_many_edits) {
            too_many_edits = edits;
            nearest = &candidate;
        }
    }
    return nearest;
}

/// Returns the only candidate that starts with `prefix`, which is in lower case. Returns null if none or several do.
const std::string* find_by_prefix(std::string_view prefix, const std::vector<std::string>& candidates) {
    const std::string* found = nullptr;
    for (const std::string& candidate : candidates) {
        if (lower(candidate).starts_with(prefix)) {
            if (found != nullptr && *found != candidate) {
                return nullptr;
            }
            found = &candidate;
        }
    }
    return without_dashes(prefix).size() >= 2 ? found : nullptr;
}

} // namespace

std::string_view trim(std::string_view text) {
    const std::size_t first = text.find_first_not_of(white_space);
    if (first == std::string_view::npos) {
        return {};
    }
    return text.substr(first, text.find_last_not_of(white_space) - first + 1);
}

std::string lower(std::string_view text) {
    std::string result(text);
    for (char& letter : result) {
        if (letter >= 'A' && letter <= 'Z') {
            letter = static_cast<char>(letter - 'A' + 'a');
        }
    }
    return result;
}

bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> fields;
    for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
        fields.push_back(text.substr(0, end));
        text.remove_prefix(end + 1);
    }
    fields.push_back(text);
    return fields;
}

std::vector<std::string_view> words(std::string_view text) {
    std::vector<std::string_view> result;
    const auto is_space = [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); };
    for (const char* end = text.begin(); end != text.end();) {
        const char* start = std::find_if_not(end, text.end(), is_space);
        end = std::find_if(start, text.end(), is_space);
        if (start != end) {
            result.emplace_back(start, end);
        }
    }
    return result;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
    std::string result;
    for (const std::string& part : parts) {
        result.append(&part == parts.data() ? "" : separator).append(part);
    }
    return result;
}

std::string_view last_line(std::string_view text) {
    text = trim(text);
    return trim(text.substr(text.rfind('\n') + 1));
}

std::optional<double> parse_decimal(std::string_view text) {
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool is_plain = text.find_first_not_of("0123456789.") == std::string_view::npos;
    return is_plain && error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<std::uint64_t> parse_bytes(std::string_view text) {
    constexpr std::string_view prefixes = "kmgt";
    constexpr double most_bytes = 1e18;
    const std::size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
    const auto amount = parse_decimal(text.substr(0, end));
    const std::string unit = lower(trim(text.substr(end)));
    const std::size_t power = unit.empty() ? std::string_view::npos : prefixes.find(unit.front());
    if (!amount || power == std::string_view::npos) {
        return std::nullopt;
    }
    const std::string_view rest = std::string_view(unit).substr(1);
    const bool is_binary = rest == "i" || rest == "ib";
    const double bytes = *amount * std::pow(is_binary ? 1024 : 1000, power + 1);
    return (is_binary || rest.empty() || rest == "b") && bytes < most_bytes
               ? std::optional<std::uint64_t>(std::llround(bytes))
               : std::nullopt;
}

std::string format_bytes(std::uint64_t bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    std::size_t unit = 0;
    while (unit + 1 < units.size() && bytes >> (10 * (unit + 1)) != 0) {
        ++unit;
    }
    const std::uint64_t size = std::uint64_t{1} << (10 * unit);
    return fmt::format("{:.{}f} {}", static_cast<double>(bytes) / static_cast<double>(size), bytes % size == 0 ? 0 : 1,
                       units.at(unit));
}

bool is_utf8(std::string_view text) {
    while (!text.empty()) {
        const auto point = first_code_point(text);
        if (!point) {
            return false;
        }
        text.remove_prefix(point->length);
    }
    return true;
}

std::string printable(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const auto point = first_code_point(text);
        if (point && !is_control(point->value)) {
            result += text.substr(0, point->length);
            text.remove_prefix(point->length);
        } else {
            result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
            text.remove_prefix(1);
        }
    }
    return result;
}

std::string shell_quote(std::string_view text) {
    constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:/@";
    if (!text.empty() && text.find_first_not_of(plain) == std::string_view::npos) {
        return std::string(text);
    }
    std::string result = "'";
    for (const char letter : text) {
        result += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    }
    return result + "'";
}

std::string suggest(std::string_view text, const std::vector<std::string>& candidates, std::string_view otherwise) {
    const std::string word = lower(text);
    const std::string* meant = find_misspelt(word, candidates);
    meant = meant != nullptr ? meant : find_by_prefix(word, candidates);
    return meant != nullptr ? fmt::format("did you mean '{}'?", *meant) : std::string(otherwise);
}

} // namespace gpuvm
