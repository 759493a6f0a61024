#include "gpuvm/base/user_json.hpp"

#include "gpuvm/base/text.hpp"

#include <cmath>

namespace gpuvm {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

/// The length of the string or comment that `text` starts with, else 1. An unclosed one takes all the rest.
std::size_t token_length(std::string_view text) {
    std::size_t length = 1;
    if (text.starts_with('"')) {
        while (length < text.size() && text[length] != '"') {
            length += text[length] == '\\' ? 2U : 1U;
        }
        ++length;
    } else if (text.starts_with("//")) {
        length = text.find_first_of("\r\n");
    } else if (text.starts_with("/*")) {
        const std::size_t end = text.find("*/", 2);
        length = end == nowhere ? nowhere : end + 2;
    }
    return std::min(length, text.size());
}

/// Overwrites and never removes, so that the parser's lines and columns are those of the file.
std::string mend_syntax(std::string_view text) {
    std::string mended(text);
    char previous = '[';
    std::size_t comma = nowhere; // one that follows a value, and has nothing after it yet
    for (std::size_t at = 0; at < text.size(); at += token_length(text.substr(at))) {
        const char letter = text[at];
        if (letter == '\0' || letter == '/') { // A NUL between values or in a comment is a space.
            const auto start = mended.begin() + static_cast<long>(at);
            std::replace(start, start + static_cast<long>(token_length(text.substr(at))), '\0', ' ');
        } else if (text.substr(at).starts_with(no_break_space)) {
            mended[at] = ' ';
            mended[++at] = ' ';
        } else if (letter == '\r' && !text.substr(at).starts_with("\r\n")) {
            mended[at] = '\n';
        } else if (!contains(" \t\r\n", text.substr(at, 1))) {
            if (comma != nowhere && (letter == '}' || letter == ']')) {
                mended[comma] = ' ';
            }
            comma = letter == ',' && !contains("{[,:", {&previous, 1}) ? at : nowhere;
            previous = letter;
        }
    }
    return mended;
}

/// From 2^53 on, a double may not be the number that was written.
void make_whole(Json& number) {
    if (number.is_number_float()) {
        const auto value = number.get<double>();
        if (value == std::trunc(value) && std::abs(value) < 0x1p53) {
            number = static_cast<std::int64_t>(value);
        }
    }
}

/// Numbers go by JSON's grammar, since "010" and "1,000" have more than one reading.
Json literal_of(std::string_view text) {
    if (const std::string word = lower(text); word == "true" || word == "false") {
        return word == "true";
    }
    if (text.find_first_not_of("0123456789+-.eE") != nowhere) {
        return {};
    }
    Json number = Json::parse(text, nullptr, false);
    make_whole(number);
    return number.is_number() ? number : Json();
}

void loosen(Json& value) {
    if (value.is_structured()) {
        std::for_each(value.begin(), value.end(), loosen);
    } else if (const auto* written = value.get_ptr<const std::string*>()) {
        const std::string_view text = trim_pasted(*written);
        if (Json literal = text.empty() ? Json() : literal_of(text); !literal.is_null() || text != *written) {
            value = LooseText{*written, std::move(literal)}.pack();
        }
    } else {
        make_whole(value);
    }
}

} // namespace

Json parse_user_json(std::string_view text) {
    if (trim(text).empty()) {
        throw JsonError("it is empty");
    }
    Json json = parse_json_object(mend_syntax(text), Comments::allowed);
    loosen(json);
    return json;
}

std::string as_written(const Json& value) {
    return value.is_binary() ? LooseText::unpack(value).written : value.get<std::string>();
}

} // namespace gpuvm
