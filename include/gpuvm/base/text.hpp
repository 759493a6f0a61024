#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuvm {

[[nodiscard]] std::string_view trim(std::string_view text);
/// What a web page has in place of a space.
inline constexpr std::string_view no_break_space = "\xc2\xa0";
/// Also takes off no-break spaces.
[[nodiscard]] std::string_view trim_pasted(std::string_view text);
[[nodiscard]] std::string lower(std::string_view text);
[[nodiscard]] bool contains(std::string_view text, std::string_view part);

/// Keeps empty fields.
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);
/// Splits at runs of white space.
[[nodiscard]] std::vector<std::string_view> words(std::string_view text);
[[nodiscard]] std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
/// The last line that is not blank.
[[nodiscard]] std::string_view last_line(std::string_view text);

/// The whole of `text` as a number that fits T. In base 16 it may start with 0x.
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

/// Digits, with or without a fraction.
[[nodiscard]] std::optional<double> parse_decimal(std::string_view text);

/// "80G", "80GB" or "1.5t", in powers of ten as on a card's label; "24Gi" or "24GiB" in powers of two. A unit is
/// needed.
[[nodiscard]] std::optional<std::uint64_t> parse_bytes(std::string_view text);
/// "256 MiB", "79.2 GiB".
[[nodiscard]] std::string format_bytes(std::uint64_t bytes);

[[nodiscard]] bool is_utf8(std::string_view text);
/// Spells out control characters and invalid UTF-8, so that the text cannot steer a terminal.
[[nodiscard]] std::string printable(std::string_view text);
/// One word for a POSIX shell.
[[nodiscard]] std::string shell_quote(std::string_view text);

/// "did you mean 'x'?" if a candidate is a near miss of `text`, else `otherwise`.
[[nodiscard]] std::string suggest(std::string_view text, const std::vector<std::string>& candidates,
                                  std::string_view otherwise);

} // namespace gpuvm
