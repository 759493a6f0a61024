#pragma once

#include <optional>
#include <string>
#include <string_view>

/// The colours and the width of text for people.
namespace gpuvm::cli {

/// How text is laid out for one output stream. The default is for a pipe or a file: no colour, and no wrapping.
struct TextStyle {
    bool colour = false;
    /// The terminal's columns, at which text is wrapped.
    std::optional<std::size_t> width = {};

    /// Returns the style for a file descriptor. A terminal gets colour, unless NO_COLOR is set or TERM is "dumb".
    [[nodiscard]] static TextStyle for_stream(int stream);
};

/// The values are the last digits of ANSI's colour codes.
enum class Colour { none, red, green, yellow };

/// Escapes the control characters of `text`, and colours it if the style has colour.
[[nodiscard]] std::string colourise(std::string_view text, Colour colour, const TextStyle& style);

} // namespace gpuvm::cli
