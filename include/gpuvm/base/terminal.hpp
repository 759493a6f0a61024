#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Fits text to the width of a terminal.
namespace gpuvm {

/// Returns the number of columns of the terminal behind a file descriptor. Returns nothing for a pipe, for a file, and
/// for a terminal that does not report its size.
[[nodiscard]] std::optional<std::size_t> terminal_width(int stream);

/// Counts the columns that UTF-8 text takes: one for each character, and none for a colour code.
[[nodiscard]] std::size_t display_width(std::string_view text);

/// Splits one line at spaces, into a first line of at most `first_width` columns and others of at most `later_width`.
///
/// These are never split, even if they make a line too long:
/// - a word;
/// - 'text in single quotes';
/// - a command for the user to paste, which is all that follows "run:". So is all that follows a colon inside the line,
///   if it starts with gpuvm, virsh, ssh or sudo.
[[nodiscard]] std::vector<std::string_view> wrap_words(std::string_view line, std::size_t first_width,
                                                       std::size_t later_width);

/// Wraps each line of `text` by the rules of wrap_words(), and indents the lines that this adds. Without a width, it
/// returns the text unchanged.
[[nodiscard]] std::string wrap_text(std::string_view text, std::optional<std::size_t> width);

} // namespace gpuvm
