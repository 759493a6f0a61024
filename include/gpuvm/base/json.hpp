#pragma once

// This header is heavy. Source files include it; other headers never do.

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
        if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) { // The library would narrow silently.
            const bool fits = member->is_number_unsigned()
                                  ? std::in_range<T>(member->get<std::uint64_t>())
                                  : member->is_number_integer() && std::in_range<T>(member->get<std::int64_t>());
            if (!fits) {
                throw JsonError("expected a whole number from " + std::to_string(std::numeric_limits<T>::min()) +
                                " to " + std::to_string(std::numeric_limits<T>::max()));
            }
        }
        return member->get<T>();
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
