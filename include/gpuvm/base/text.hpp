#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Splitting, parsing and formatting of text.
namespace gpuvm {

/// Returns the text without the spaces, tabs and line ends around it.
[[nodiscard]] std::string_view trim(std::string_view text);
/// Returns the text with its ASCII letters in lower case.
[[nodiscard]] std::string lower(std::string_view text);
[[nodiscard]] bool contains(std::string_view text, std::string_view part);

/// Splits the text at each separator. Empty fields are kept.
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);
/// Splits the text at runs of white space.
[[nodiscard]] std::vector<std::string_view> words(std::string_view text);
[[nodiscard]] std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
/// Returns the last line of the text that is not blank.
[[nodiscard]] std::string_view last_line(std::string_view text);

/// Parses the whole text as an integer. Returns nothing if it is not one, or does not fit in T. In base 16 the text may
/// start with 0x.
template <typename T>
[[nodiscard]] std::optional<T> parse_number(std::string_view text, int base = 10) {
    if (base == 16 && (text.starts_with("0x") || text.starts_with("0X"))) {
        text.remove_prefix(2);
    }
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc{} || end != text.data() + text.size()) {
        return std::nullopt;
    }
    return value;
}

/// Parses digits with an optional fraction, such as "12" or "1.5". A sign or an exponent is not accepted.
[[nodiscard]] std::optional<double> parse_decimal(std::string_view text);

/// Parses a size with a unit. "80G", "80GB" and "1.5t" are in powers of ten, as on a card's label. "24Gi" and "24GiB"
/// are in powers of two.
[[nodiscard]] std::optional<std::uint64_t> parse_bytes(std::string_view text);
/// Formats a size in powers of two, such as "256 MiB" or "79.2 GiB".
[[nodiscard]] std::string format_bytes(std::uint64_t bytes);

[[nodiscard]] bool is_utf8(std::string_view text);
/// Escapes control characters and invalid UTF-8 as \xNN, so that the text cannot control a terminal.
[[nodiscard]] std::string printable(std::string_view text);
/// Quotes the text, if needed, so that a POSIX shell reads it as one unchanged word.
[[nodiscard]] std::string shell_quote(std::string_view text);

/// Returns "did you mean 'x'?" if `text` is a likely slip for the candidate x, and `otherwise` if not. A slip is a
/// difference in case, one typing error (two in a long word), or the start of only one candidate.
[[nodiscard]] std::string suggest(std::string_view text, const std::vector<std::string>& candidates,
                                  std::string_view otherwise);

} // namespace gpuvm
