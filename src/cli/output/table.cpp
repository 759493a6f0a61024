#include "cli/output/table.hpp"

#include "gpuvm/base/terminal.hpp"
#include "gpuvm/base/text.hpp"

#include <algorithm>
#include <numeric>

namespace gpuvm::cli {
namespace {

constexpr std::size_t column_gap = 2;
/// Text that is wrapped into fewer columns than this is hard to read.
constexpr std::size_t narrowest_wrapped_cell = 20;

/// Joins a row's padded first cells and its last cell. The last cell wraps within its own column if there is room.
/// Otherwise the whole row wraps like a sentence.
std::string fit_row(const std::string& first_cells, const std::string& last_cell, std::optional<std::size_t> width) {
    std::string row = first_cells + last_cell;
    row.erase(row.find_last_not_of(' ') + 1);
    if (!width || display_width(row) <= *width) {
        return row;
    }
    const std::size_t indent = display_width(first_cells);
    const std::size_t room = *width - std::min(indent, *width);
    const auto lines = wrap_words(last_cell, room, room);
    if (room >= narrowest_wrapped_cell &&
        std::ranges::all_of(lines, [&](std::string_view line) { return display_width(line) <= room; })) {
        return first_cells +
               join(std::vector<std::string>(lines.begin(), lines.end()), "\n" + std::string(indent, ' '));
    }
    return wrap_text(trim(first_cells).empty() ? "    " + last_cell : row, width);
}

} // namespace

void Table::add(std::vector<std::string> cells, Colour colour) {
    for (std::string& cell : cells) {
        cell = printable(cell);
    }
    rows_.push_back({std::move(cells), colour});
}

std::vector<std::size_t> Table::column_widths() const {
    std::vector<std::size_t> widths;
    for (const Row& row : rows_) {
        widths.resize(std::max(widths.size(), row.cells.size()));
        for (std::size_t column = 0; column + 1 < row.cells.size(); ++column) {
            widths[column] = std::max(widths[column], display_width(row.cells[column]) + column_gap);
        }
    }
    return widths;
}

std::size_t Table::least_width() const {
    std::size_t last_column = 0;
    for (const Row& row : rows_) {
        last_column = std::max(last_column, display_width(row.cells.back()));
    }
    const std::vector<std::size_t> widths = column_widths();
    return std::accumulate(widths.begin(), widths.end(), std::min(last_column, narrowest_wrapped_cell));
}

std::vector<std::string> Table::remove_columns_to_fit(const std::vector<std::string>& headings, std::size_t width) {
    std::vector<std::string> removed;
    for (const std::string& heading : headings) {
        if (least_width() <= width) {
            break;
        }
        const std::vector<std::string>& first_row = rows_.front().cells;
        const auto column = std::ranges::find(first_row, heading) - first_row.begin();
        for (Row& row : rows_) {
            if (column < std::ssize(row.cells)) {
                row.cells.erase(row.cells.begin() + column);
            }
        }
        removed.push_back(heading);
    }
    return removed;
}

std::string Table::str(const TextStyle& style) const {
    const std::vector<std::size_t> widths = column_widths();
    std::string text;
    for (const Row& row : rows_) {
        std::string first_cells;
        for (std::size_t column = 0; column + 1 < row.cells.size(); ++column) {
            const std::string& cell = row.cells[column];
            first_cells += colourise(cell, column == 0 ? row.colour : Colour::none, style);
            first_cells.append(widths[column] - display_width(cell), ' ');
        }
        text += fit_row(first_cells, row.cells.back(), style.width) + "\n";
    }
    return text;
}

} // namespace gpuvm::cli
