#include "gpuvm/base/diff.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

using Lines = std::vector<std::string_view>;

/// A line of a diff. Its sign is '+' if it is added, '-' if it is removed, and a space if it stays.
struct DiffLine {
    char sign;
    std::string_view text;
};

Lines split_lines(std::string_view text) {
    Lines lines = split(text, '\n');
    lines.pop_back();
    return lines;
}

/// Appends the lines of both texts to `edits`, matched by their longest common subsequence. That needs a table of both
/// lengths multiplied, so texts that are far longer than any domain's XML are shown whole instead.
void align(const Lines& before, const Lines& after, std::vector<DiffLine>& edits) {
    constexpr std::size_t most_cells = std::size_t{1} << 24U;
    const std::size_t width = after.size() + 1;
    const bool is_small = (before.size() + 1) * width <= most_cells;
    std::vector<std::uint16_t> common(is_small ? (before.size() + 1) * width : 0);
    for (std::size_t row = before.size(); is_small && row-- > 0;) {
        for (std::size_t column = after.size(); column-- > 0;) {
            const std::size_t at = row * width + column;
            common[at] = before[row] == after[column] ? static_cast<std::uint16_t>(common[at + width + 1] + 1)
                                                      : std::max(common[at + width], common[at + 1]);
        }
    }
    for (std::size_t row = 0, column = 0; row < before.size() || column < after.size();) {
        const std::size_t at = row * width + column;
        if (row < before.size() && column < after.size() && before[row] == after[column]) {
            edits.push_back({' ', before[row++]});
            ++column;
        } else if (row < before.size() &&
                   (column == after.size() || !is_small || common[at + width] >= common[at + 1])) {
            edits.push_back({'-', before[row++]});
        } else {
            edits.push_back({'+', after[column++]});
        }
    }
}

} // namespace

std::string unified_diff(std::string_view before, std::string_view after) {
    constexpr std::size_t context = 2;
    std::vector<DiffLine> edits;
    align(split_lines(before), split_lines(after), edits);
    const auto is_shown = [&](std::size_t at) {
        const auto begin = edits.begin() + static_cast<long>(at - std::min(at, context));
        const auto end = edits.begin() + static_cast<long>(std::min(edits.size(), at + context + 1));
        return std::any_of(begin, end, [](const DiffLine& line) { return line.sign != ' '; });
    };
    std::string diff;
    std::size_t old_lines = 0;
    std::size_t new_lines = 0;
    for (std::size_t at = 0; at < edits.size();) {
        const bool shown = is_shown(at);
        const std::size_t old_start = old_lines;
        const std::size_t new_start = new_lines;
        std::string hunk;
        for (; at < edits.size() && is_shown(at) == shown; ++at) {
            old_lines += edits[at].sign != '+' ? 1 : 0;
            new_lines += edits[at].sign != '-' ? 1 : 0;
            hunk += fmt::format("{}{}\n", edits[at].sign, edits[at].text);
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
