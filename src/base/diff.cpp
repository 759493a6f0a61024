#include "gpuvm/base/diff.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

using Lines = std::vector<std::string_view>;

struct Line {
    char sign;
    std::string_view text;
};

Lines lines_of(std::string_view text) {
    Lines lines = split(text, '\n');
    lines.pop_back();
    return lines;
}

/// By the longest common subsequence. Past a size that no domain has, the texts are shown whole instead.
void align(const Lines& old, const Lines& fresh, std::vector<Line>& script) {
    constexpr std::size_t most_cells = std::size_t{1} << 24U;
    const std::size_t width = fresh.size() + 1;
    const bool is_small = (old.size() + 1) * width <= most_cells;
    std::vector<std::uint16_t> common(is_small ? (old.size() + 1) * width : 0);
    for (std::size_t row = old.size(); is_small && row-- > 0;) {
        for (std::size_t column = fresh.size(); column-- > 0;) {
            const std::size_t at = row * width + column;
            common[at] = old[row] == fresh[column] ? static_cast<std::uint16_t>(common[at + width + 1] + 1)
                                                   : std::max(common[at + width], common[at + 1]);
        }
    }
    for (std::size_t row = 0, column = 0; row < old.size() || column < fresh.size();) {
        const std::size_t at = row * width + column;
        if (row < old.size() && column < fresh.size() && old[row] == fresh[column]) {
            script.push_back({' ', old[row++]});
            ++column;
        } else if (row < old.size() && (column == fresh.size() || !is_small || common[at + width] >= common[at + 1])) {
            script.push_back({'-', old[row++]});
        } else {
            script.push_back({'+', fresh[column++]});
        }
    }
}

} // namespace

std::string unified_diff(std::string_view before, std::string_view after) {
    constexpr std::size_t context = 2;
    std::vector<Line> script;
    align(lines_of(before), lines_of(after), script);
    const auto is_shown = [&](std::size_t at) {
        const auto begin = script.begin() + static_cast<long>(at - std::min(at, context));
        const auto end = script.begin() + static_cast<long>(std::min(script.size(), at + context + 1));
        return std::any_of(begin, end, [](const Line& line) { return line.sign != ' '; });
    };
    std::string diff;
    std::size_t old_lines = 0;
    std::size_t new_lines = 0;
    for (std::size_t at = 0; at < script.size();) {
        const bool shown = is_shown(at);
        const std::size_t old_start = old_lines;
        const std::size_t new_start = new_lines;
        std::string hunk;
        for (; at < script.size() && is_shown(at) == shown; ++at) {
            old_lines += script[at].sign != '+' ? 1 : 0;
            new_lines += script[at].sign != '-' ? 1 : 0;
            hunk += fmt::format("{}{}\n", script[at].sign, script[at].text);
        }
        const auto range = [](std::size_t start, std::size_t end) {
            return fmt::format("{},{}", start + (end > start ? 1 : 0), end - start);
        };
        if (shown) {
            diff += fmt::format("@@ -{} +{} @@\n{}", range(old_start, old_lines), range(new_start, new_lines), hunk);
        }
    }
    return diff;
}

} // namespace gpuvm
