#pragma once

#include <fmt/core.h>

#include <string_view>

/// Lines for standard error. Messages are made printable here, so callers may pass anybody's text.
namespace gpuvm::log {

enum class Level { debug, progress, quiet };

/// Shows messages of `level` and above.
void set_level(Level level);
void write(Level level, std::string_view message);

/// On a terminal, one line that the next replaces, and that an empty one clears. With -v, each change is a line.
void status(std::string_view text);

/// Shown with -v.
template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::debug, fmt::format(format, std::forward<Args>(args)...));
}

/// Shown on a terminal, or with -v.
template <typename... Args>
void progress(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::progress, fmt::format(format, std::forward<Args>(args)...));
}

} // namespace gpuvm::log
