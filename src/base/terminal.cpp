#include "gpuvm/base/terminal.hpp"

#include "gpuvm/base/text.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace gpuvm {
namespace {

/// Returns whether a command for the user to paste begins at `start`, which is the start of a word.
bool is_start_of_command(std::string_view line, std::size_t start) {
    const std::string_view before = trim(line.substr(0, start));
    if (before == "run:" || before.ends_with(" run:")) {
        return true;
    }
    // A colon after the line's first word ends a label, as in "warning: gpuvm could not ...".
    constexpr std::array<std::string_view, 4> programs{"gpuvm ", "virsh ", "ssh ", "sudo "};
    return before.ends_with(':') && contains(before, " ") &&
           std::ranges::any_of(programs, [&](std::string_view name) { return line.substr(start).starts_with(name); });
}

/// Returns the position of the quote that closes the one at `start`, or `start` itself if there is none. It skips an
/// apostrophe inside a word.
std::size_t find_closing_quote(std::string_view line, std::size_t start) {
    for (std::size_t at = line.find('\'', start + 1); at != std::string_view::npos; at = line.find('\'', at + 1)) {
        if (at + 1 == line.size() || std::isalnum(static_cast<unsigned char>(line[at + 1])) == 0) {
            return at;
        }
    }
    return start;
}

/// Returns the first position after the word at `start` where the line may be split.
std::size_t next_line_break(std::string_view line, std::size_t start) {
    if (is_start_of_command(line, start)) {
        return line.size();
    }
    return std::min(line.find(' ', line[start] == '\'' ? find_closing_quote(line, start) : start), line.size());
}

} // namespace

std::optional<std::size_t> terminal_width(int stream) {
    winsize size{};
    if (ioctl(stream, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) {
        return std::nullopt;
    }
    return size.ws_col;
}

std::size_t display_width(std::string_view text) {
    std::size_t columns = 0;
    bool in_colour_code = false;
    for (const char byte : text) {
        const bool continues_character = (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U;
        if (in_colour_code || byte == '\x1b') {
            in_colour_code = byte != 'm';
        } else if (!continues_character) {
            ++columns;
        }
    }
    return columns;
}

std::vector<std::string_view> wrap_words(std::string_view line, std::size_t first_width, std::size_t later_width) {
    std::vector<std::string_view> lines;
    std::size_t line_start = 0;
    std::size_t line_end = 0;
    for (std::size_t word = line.find_first_not_of(' '); word != std::string_view::npos;
         word = line.find_first_not_of(' ', line_end)) {
        const std::size_t word_end = next_line_break(line, word);
        const std::size_t width = lines.empty() ? first_width : later_width;
        if (line_end > line_start && display_width(line.substr(line_start, word_end - line_start)) > width) {
            lines.push_back(line.substr(line_start, line_end - line_start));
            line_start = word;
        }
        line_end = word_end;
    }
    lines.push_back(line.substr(line_start, line_end - line_start));
    return lines;
}

std::string wrap_text(std::string_view text, std::optional<std::size_t> width) {
    if (!width) {
        return std::string(text);
    }
    constexpr std::size_t hanging_indent = 4;
    std::vector<std::string> wrapped;
    for (const std::string_view line : split(text, '\n')) {
        const std::size_t indent = std::min(line.find_first_not_of(' '), line.size()) + hanging_indent;
        const auto parts = wrap_words(line, *width, *width - std::min(indent, *width));
        wrapped.push_back(join(std::vector<std::string>(parts.begin(), parts.end()), "\n" + std::string(indent, ' ')));
    }
    return join(wrapped, "\n");
}

} // namespace gpuvm
