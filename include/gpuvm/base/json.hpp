#pragma once

// This header is heavy. Only source files include it, and the headers that wrap it.

#include "gpuvm/base/pci.hpp"

#include <nlohmann/json.hpp>

#include <stdexcept>
#include <utility>

namespace gpuvm {

using Json = nlohmann::json;

/// A document is not what its reader expects. Each reader turns this into an Error that names the document.
class JsonError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

enum class Comments { forbidden, allowed };

/// Rejects deep nesting, a key that is given twice, and anything but an object.
[[nodiscard]] Json parse_json_object(std::string_view text, Comments comments = Comments::forbidden);

/// Replaces invalid UTF-8. A negative `indent` gives one line.
[[nodiscard]] std::string dump_json(const Json& json, int indent = 2);

/// A library exception's message without its identifier.
[[nodiscard]] std::string json_reason(const std::exception& exception);

/// A string in a file that a person wrote, whose meaning depends on the type that is asked for: "8086" is a vendor or a
/// port. It sits in a document as a binary value, which no JSON text can yield.
struct LooseText {
    std::string written;
    /// The number or boolean that it spells, else null.
    Json literal;

    [[nodiscard]] static LooseText unpack(const Json& value);
    [[nodiscard]] Json pack() const;
    /// Without the spaces around it.
    [[nodiscard]] Json text() const;
};

template <typename T>
concept JsonList = !std::is_same_v<T, std::string> && !std::is_same_v<T, Json> && requires {
    typename T::allocator_type;
};

/// Use this in place of Json::get, which narrows numbers silently and knows no LooseText.
template <typename T>
[[nodiscard]] T value_as(const Json& value) {
    if (value.is_binary()) {
        const LooseText loose = LooseText::unpack(value);
        return value_as<T>(std::is_arithmetic_v<T> && !loose.literal.is_null() ? loose.literal : loose.text());
    }
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        const bool fits = value.is_number_unsigned()
                              ? std::in_range<T>(value.get<std::uint64_t>())
                              : value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>());
        if (!fits) {
            throw JsonError("expected a whole number from " + std::to_string(std::numeric_limits<T>::min()) + " to " +
                            std::to_string(std::numeric_limits<T>::max()));
        }
    } else if constexpr (requires { typename T::mapped_type; }) {
        if (value.is_object()) {
            T members;
            for (const auto& member : value.items()) {
                members.emplace(member.key(), value_as<typename T::mapped_type>(member.value()));
            }
            return members;
        }
    } else if constexpr (JsonList<T>) {
        if (value.is_array()) {
            T elements;
            for (const Json& element : value) {
                elements.insert(elements.end(), value_as<typename T::value_type>(element));
            }
            return elements;
        }
    }
    return value.get<T>();
}

/// The member `key`, or `fallback` if it is absent or null. A failure names the key.
template <typename T>
[[nodiscard]] T field(const Json& object, const char* key, T fallback) {
    if (!object.is_object()) {
        throw JsonError(std::string("expected an object, not ") + object.type_name());
    }
    const auto member = object.find(key);
    if (member == object.end() || member->is_null()) {
        return fallback;
    }
    try {
        return value_as<T>(*member);
    } catch (const std::exception& exception) {
        throw JsonError(std::string("\"") + key + "\": " + json_reason(exception));
    }
}

/// The member `key`, which must be there.
template <typename T>
[[nodiscard]] T field(const Json& object, const char* key) {
    T value = field<T>(object, key, T{});
    if (!object.contains(key) || object[key].is_null()) {
        throw JsonError(std::string("\"") + key + "\" is missing");
    }
    return value;
}

template <typename T>
[[nodiscard]] std::optional<T> optional_field(const Json& object, const char* key) {
    return object.contains(key) && !object[key].is_null() ? std::optional(field<T>(object, key)) : std::nullopt;
}

template <typename T>
[[nodiscard]] Json or_null(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

void to_json(Json& json, const PciAddress& address);
void from_json(const Json& json, PciAddress& address);
/// An object with "address", "vendor_id", "device_id" and "class", to which callers add their own members.
void to_json(Json& json, const PciIdentity& identity);
void from_json(const Json& json, PciIdentity& identity);
void to_json(Json& json, const Bar& bar);
void from_json(const Json& json, Bar& bar);

} // namespace gpuvm
