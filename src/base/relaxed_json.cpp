#include "gpuvm/base/relaxed_json.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/text.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

// RapidJSON does the parsing here because nlohmann/json 3.10 takes no trailing commas. It has only headers, so it adds
// nothing to gpuvm's start-up time.
namespace gpuvm {
namespace {

/// Writes what RapidJSON's parser reads as standard JSON, and stops at the nesting limit.
class StandardJsonWriter : public rapidjson::Writer<rapidjson::StringBuffer> {
public:
    using Writer::Writer;

    // NOLINTBEGIN(readability-identifier-naming): RapidJSON's parser calls these names.
    bool StartObject() { return has_room_to_nest() && Writer::StartObject(); }
    bool StartArray() { return has_room_to_nest() && Writer::StartArray(); }
    /// Copies a number's digits unchanged. The base class would put quotes around them.
    bool RawNumber(const char* number, rapidjson::SizeType length, bool /*copy*/) {
        return RawValue(number, length, rapidjson::kNumberType);
    }
    // NOLINTEND(readability-identifier-naming)

private:
    [[nodiscard]] bool has_room_to_nest() const { return level_stack_.GetSize() / sizeof(Level) < limits::nesting; }
};

/// Describes a syntax error. A no-break space gets its own message, because an editor shows it as an ordinary space.
JsonError describe_syntax_error(std::string_view text, const rapidjson::ParseResult& result) {
    if (text.substr(std::min(result.Offset(), text.size())).starts_with("\u00a0")) {
        return JsonError::syntax(text, result.Offset(),
                                 "there is a no-break space (U+00A0), as in text that is copied from a web page; "
                                 "replace each one by an ordinary space");
    }
    std::string_view reason = rapidjson::GetParseError_En(result.Code());
    reason.remove_suffix(reason.ends_with('.') ? 1 : 0);
    return JsonError::syntax(text, result.Offset(), lower(reason));
}

} // namespace

Json parse_relaxed_json_object(std::string_view text) {
    if (trim(text).empty()) {
        throw JsonError("it is empty");
    }
    constexpr unsigned options = rapidjson::kParseCommentsFlag | rapidjson::kParseTrailingCommasFlag |
                                 rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseValidateEncodingFlag;
    rapidjson::MemoryStream input(text.data(), text.size());
    rapidjson::StringBuffer standard;
    StandardJsonWriter writer(standard);
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<options>(input, writer);
    if (result.Code() == rapidjson::kParseErrorTermination) {
        throw JsonError::too_deep();
    }
    if (result.IsError()) {
        throw describe_syntax_error(text, result);
    }
    if (input.Tell() != text.size()) { // The parser takes a NUL byte for the end of the text.
        throw JsonError::syntax(text, input.Tell(), "there is a NUL byte");
    }
    return parse_json_object({standard.GetString(), standard.GetSize()});
}

} // namespace gpuvm
