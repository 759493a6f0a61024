#include "gpuvm/base/number_set.hpp"

#include "gpuvm/base/text.hpp"

#include <algorithm>
#include <bitset>

namespace gpuvm {

std::optional<NumberSet> parse_number_set(std::string_view text) {
    std::bitset<number_set_limit> bits;
    std::uint32_t end = 0;
    for (std::string_view part : split(text, ',')) {
        part = trim(part);
        if (part.empty()) {
            continue;
        }
        const bool excluded = part.starts_with('^');
        const auto ends = split(part.substr(excluded ? 1 : 0), '-');
        const auto first = parse_number<std::uint32_t>(trim(ends.front()));
        const auto last = parse_number<std::uint32_t>(trim(ends.back()));
        if (ends.size() > 2 || !first || !last || *first > *last || *last >= number_set_limit) {
            return std::nullopt;
        }
        const auto range = ~std::bitset<number_set_limit>() >> (number_set_limit - 1 - (*last - *first)) << *first;
        bits = excluded ? bits & ~range : bits | range;
        end = std::max(end, *last + 1);
    }
    NumberSet set;
    for (std::uint32_t number = 0; number < end; ++number) {
        if (bits[number]) {
            set.insert(set.end(), number);
        }
    }
    return set;
}

std::string format_number_set(const NumberSet& set) {
    std::vector<std::string> ranges;
    for (const std::uint32_t number : set) {
        if (!set.contains(number - 1)) {
            ranges.push_back(std::to_string(number));
        } else if (!set.contains(number + 1)) {
            ranges.back() += "-" + std::to_string(number);
        }
    }
    return join(ranges, ",");
}

bool overlap(const NumberSet& first, const NumberSet& second) {
    return std::any_of(first.begin(), first.end(), [&](std::uint32_t number) { return second.contains(number); });
}

} // namespace gpuvm
