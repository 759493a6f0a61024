#include "gpuvm/base/user_file.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

namespace gpuvm {
namespace {

/// Every format that gpuvm reads starts with an ASCII character, so UTF-16 shows even without its mark.
const char* utf16_flavour(std::string_view bytes) {
    if (bytes.size() < 2) {
        return nullptr;
    }
    if (bytes.starts_with("\xff\xfe") || (bytes[0] != 0 && bytes[1] == 0)) {
        return "UTF-16LE";
    }
    if (bytes.starts_with("\xfe\xff") || (bytes[0] == 0 && bytes[1] != 0)) {
        return "UTF-16BE";
    }
    return nullptr;
}

std::optional<std::string> to_utf8(std::string& bytes, const char* encoding) {
    iconv_t opened = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(opened) == -1) {
        throw errno_error(std::string("convert from ") + encoding);
    }
    const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
    std::string text(bytes.size() * 2, '\0');
    char* in = bytes.data();
    char* out = text.data();
    std::size_t in_left = bytes.size();
    std::size_t out_left = text.size();
    iconv(converter.get(), &in, &in_left, &out, &out_left);
    text.resize(text.size() - out_left);
    return in_left == 0 ? std::optional(std::move(text)) : std::nullopt;
}

} // namespace

std::optional<std::string> decode_text(std::string bytes) {
    const char* encoding = utf16_flavour(bytes);
    auto text = encoding != nullptr ? to_utf8(bytes, encoding) : std::move(bytes);
    constexpr std::string_view mark = "\xef\xbb\xbf";
    if (text) {
        std::string_view rest = *text;
        while (rest.starts_with(mark)) {
            rest.remove_prefix(mark.size());
        }
        text->erase(0, text->size() - rest.size());
    }
    return text;
}

std::string without_fence(std::string text) {
    const std::string_view whole = trim(text);
    if (!whole.starts_with("```") && !whole.starts_with("~~~")) {
        return text;
    }
    const std::string_view opening = whole.substr(0, whole.find_first_of("\r\n"));
    const std::string_view closing = whole.substr(whole.find_last_not_of(whole.front()) + 1);
    if (opening.size() < whole.size() && closing.size() >= 3 && opening.find_first_of("{<") == std::string::npos) {
        for (const std::string_view line : {opening, closing}) {
            std::fill_n(text.begin() + (line.data() - text.data()), line.size(), ' ');
        }
    }
    return text;
}

std::string user_file_name(const Path& path) {
    return path == "-" ? "standard input" : path.string();
}

std::string read_user_bytes(const Path& path, std::size_t limit, Code invalid) {
    const std::string name = user_file_name(path);
    const Fd file = path == "-" ? Fd(dup(STDIN_FILENO)) : Fd::open(path, O_RDONLY);
    auto bytes = file ? read_all(file.get(), limit) : std::nullopt;
    if (!bytes) {
        const std::string cause = std::generic_category().message(errno);
        throw Error(codes::unreadable_file, "could not read " + name, cause, "check the path and its permissions");
    }
    if (bytes->size() > limit) {
        throw Error(invalid, name + " is too large", "the limit is " + format_bytes(limit),
                    "check that it is the right file");
    }
    return std::move(*bytes);
}

std::string read_user_file(const Path& path, std::size_t limit, Code invalid) {
    auto text = decode_text(read_user_bytes(path, limit, invalid));
    if (!text) {
        throw Error(invalid, user_file_name(path) + " is not text", "it starts as UTF-16, and does not go on so",
                    "save it as UTF-8");
    }
    return without_fence(std::move(*text));
}

} // namespace gpuvm
