#include "gpuvm/base/json.hpp"

#include "gpuvm/base/limits.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <set>

namespace gpuvm {
namespace {

/// A first pass that builds nothing, so that a hostile document is rejected before it costs memory or stack.
class Screen {
public:
    static bool null() { return true; }
    static bool boolean(bool /*value*/) { return true; }
    static bool number_integer(Json::number_integer_t /*value*/) { return true; }
    static bool number_unsigned(Json::number_unsigned_t /*value*/) { return true; }
    static bool number_float(Json::number_float_t /*value*/, const std::string& /*text*/) { return true; }
    static bool string(std::string& /*value*/) { return true; }
    static bool binary(Json::binary_t& /*value*/) { return true; }

    bool start_object(std::size_t /*size*/) {
        if (keys_.size() == limits::nesting) {
            throw JsonError(fmt::format("it is nested deeper than the limit of {}", limits::nesting));
        }
        keys_.emplace_back();
        return true;
    }
    bool key(std::string& name) {
        if (!keys_.back().insert(name).second) {
            throw JsonError(fmt::format("\"{}\" is given twice", name));
        }
        return true;
    }
    bool end_object() {
        keys_.pop_back();
        return true;
    }
    bool start_array(std::size_t size) { return start_object(size); }
    bool end_array() { return end_object(); }

    static bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& exception) {
        throw JsonError(json_reason(exception));
    }

private:
    std::vector<std::set<std::string>> keys_;
};

template <typename T>
T parse_or_throw(const std::string& text, const char* what) {
    const auto value = T::parse(text);
    if (!value) {
        throw JsonError(fmt::format("'{}' is not a PCI {}", text, what));
    }
    return *value;
}

} // namespace

Json parse_json_object(std::string_view text, Comments comments) {
    if (text.find('\0') != std::string_view::npos) { // The parser would take that for the end.
        throw JsonError("it has a NUL byte");
    }
    const bool ignore_comments = comments == Comments::allowed;
    Screen screen;
    Json::sax_parse(text, &screen, Json::input_format_t::json, true, ignore_comments);
    Json json = Json::parse(text, nullptr, true, ignore_comments);
    if (!json.is_object()) {
        throw JsonError("it is not a JSON object");
    }
    return json;
}

std::string dump_json(const Json& json, int indent) {
    return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

std::string json_reason(const std::exception& exception) {
    constexpr std::size_t longest = 300; // a parse error quotes its token, which can be the whole file
    std::string_view text = exception.what();
    if (text.starts_with("[json.exception")) {
        text.remove_prefix(text.find("] ") + 2);
    }
    return std::string(text.substr(0, longest));
}

LooseText LooseText::unpack(const Json& value) {
    const Json::binary_t& bytes = value.get_binary();
    const std::string packed(bytes.begin(), bytes.end());
    const std::size_t line_break = packed.find('\n');
    return {packed.substr(line_break + 1), Json::parse(std::string_view(packed).substr(0, line_break))};
}

Json LooseText::pack() const {
    const std::string packed = literal.dump() + "\n" + written;
    return Json::binary(std::vector<std::uint8_t>(packed.begin(), packed.end()));
}

Json LooseText::text() const {
    return trim_pasted(written);
}

void to_json(Json& json, const PciAddress& address) {
    json = address.str();
}

void from_json(const Json& json, PciAddress& address) {
    address = parse_or_throw<PciAddress>(json.get<std::string>(), "address");
}

void to_json(Json& json, const PciIdentity& identity) {
    json = {{"address", identity.address},
            {"vendor_id", fmt::format("{:04x}", identity.id.vendor)},
            {"device_id", fmt::format("{:04x}", identity.id.device)},
            {"class", identity.pci_class.str()}};
}

void from_json(const Json& json, PciIdentity& identity) {
    identity.address = field<PciAddress>(json, "address");
    identity.id = parse_or_throw<PciId>(
        field<std::string>(json, "vendor_id") + ":" + field<std::string>(json, "device_id"), "ID");
    identity.pci_class = parse_or_throw<PciClass>(field<std::string>(json, "class"), "class");
}

void to_json(Json& json, const Bar& bar) {
    json = {{"index", bar.index},
            {"bytes", bar.size},
            {"assigned", bar.assigned},
            {"is_64_bit", bar.is_64_bit},
            {"prefetchable", bar.prefetchable}};
}

void from_json(const Json& json, Bar& bar) {
    bar = {.index = field<int>(json, "index"),
           .size = field<std::uint64_t>(json, "bytes"),
           .assigned = field(json, "assigned", true),
           .is_64_bit = field(json, "is_64_bit", false),
           .prefetchable = field(json, "prefetchable", false)};
}

} // namespace gpuvm
