#include "gpuvm/base/duration.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace gpuvm {
namespace {

struct Unit {
    std::string_view name;
    Duration length;
};

constexpr std::array<Unit, 5> units{{{"d", std::chrono::days(1)},
                                     {"h", std::chrono::hours(1)},
                                     {"m", std::chrono::minutes(1)},
                                     {"s", std::chrono::seconds(1)},
                                     {"ms", Duration(1)}}};

constexpr std::string_view digits = "0123456789.";

} // namespace

std::optional<Duration> parse_duration(std::string_view text) {
    std::string spelled = lower(trim(text));
    if (spelled.find_first_not_of(digits) == std::string::npos) {
        spelled += "s";
    }
    double total = 0;
    for (std::string_view rest = spelled; !rest.empty();) {
        const std::string_view number = rest.substr(0, rest.find_first_not_of(digits));
        rest.remove_prefix(number.size());
        const std::string_view name = rest.substr(0, rest.find_first_of(digits));
        rest.remove_prefix(name.size());

        const auto value = parse_decimal(number);
        const auto* unit = std::find_if(units.begin(), units.end(), [&](Unit one) { return one.name == trim(name); });
        if (!value || unit == units.end()) {
            return std::nullopt;
        }
        total += *value * static_cast<double>(unit->length.count());
    }
    if (total > static_cast<double>(Duration(std::chrono::years(1)).count())) {
        return std::nullopt;
    }
    return Duration(std::llround(total));
}

std::string format_duration(Duration duration) {
    for (const Unit& unit : units) {
        if (duration >= unit.length && duration % unit.length == Duration::zero()) {
            return fmt::format("{}{}", duration / unit.length, unit.name);
        }
    }
    return "0s";
}

} // namespace gpuvm
