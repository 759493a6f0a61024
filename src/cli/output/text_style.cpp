#include "cli/output/text_style.hpp"

#include "gpuvm/base/terminal.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>

namespace gpuvm::cli {

TextStyle TextStyle::for_stream(int stream) {
    if (isatty(stream) != 1) {
        return {};
    }
    const char* no_colour = std::getenv("NO_COLOR");
    const char* terminal = std::getenv("TERM");
    return {.colour = (no_colour == nullptr || *no_colour == '\0') &&
                      (terminal == nullptr || std::string_view(terminal) != "dumb"),
            .width = terminal_width(stream)};
}

std::string colourise(std::string_view text, Colour colour, const TextStyle& style) {
    if (!style.colour || colour == Colour::none) {
        return printable(text);
    }
    return fmt::format("\x1b[1;3{}m{}\x1b[0m", static_cast<int>(colour), printable(text));
}

} // namespace gpuvm::cli
