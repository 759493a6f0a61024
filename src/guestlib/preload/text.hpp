#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>

/// Text without the C++ runtime, which the preloaded library must not bring into every process.
namespace gpuvm::guestlib::preload {

struct Free {
    void operator()(void* memory) const { std::free(memory); }
};

/// A C string from malloc. It is null if there was no memory for it.
using Text = std::unique_ptr<char, Free>;

inline Text concatenate(std::string_view first, std::string_view second = "", std::string_view third = "") {
    Text text(static_cast<char*>(std::calloc(first.size() + second.size() + third.size() + 1, 1)));
    if (char* end = text.get()) {
        for (const std::string_view part : {first, second, third}) {
            end = std::copy(part.begin(), part.end(), end);
        }
    }
    return text;
}

/// Returns the first `count` characters, or all. Unlike substr, this and `after` need no exception.
inline std::string_view before(std::string_view text, std::size_t count) {
    return count < text.size() ? std::string_view(text.data(), count) : text;
}

inline std::string_view after(std::string_view text, std::size_t count) {
    text.remove_prefix(before(text, count).size());
    return text;
}

inline std::string_view file_name_of(std::string_view path) {
    return after(path, path.rfind('/') + 1);
}

inline std::string_view folder_of(std::string_view path) {
    const std::size_t slash = path.rfind('/');
    return slash == std::string_view::npos ? "." : before(path, slash);
}

} // namespace gpuvm::guestlib::preload
