#include "cli/output/table.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm::cli {

std::string paint(std::string_view text, Colour colour, bool enabled) {
    if (!enabled || colour == Colour::none) {
        return printable(text);
    }
    return fmt::format("\x1b[1;3{}m{}\x1b[0m", static_cast<int>(colour), printable(text));
}

void Table::add(std::vector<std::string> cells, Colour colour) {
    for (std::string& cell : cells) {
        cell = printable(cell);
    }
    rows_.push_back({std::move(cells), colour});
}

std::string Table::str(bool colour_enabled) const {
    std::vector<std::size_t> widths;
    for (const Row& row : rows_) {
        widths.resize(std::max(widths.size(), row.cells.size()));
        for (std::size_t column = 0; column + 1 < row.cells.size(); ++column) {
            widths[column] = std::max(widths[column], row.cells[column].size() + 2);
        }
    }
    std::string text;
    for (const Row& row : rows_) {
        for (std::size_t column = 0; column < row.cells.size(); ++column) {
            const bool is_last = column + 1 == row.cells.size();
            text += paint(fmt::format("{:{}}", row.cells[column], is_last ? 0 : widths[column]),
                          column == 0 ? row.colour : Colour::none, colour_enabled);
        }
        text.erase(text.find_last_not_of(' ') + 1);
        text += '\n';
    }
    return text;
}

} // namespace gpuvm::cli
