#pragma once

#include "cli/output/text_style.hpp"

#include <vector>

namespace gpuvm::cli {

/// A table of left-aligned columns. Control characters are escaped, so cells may hold untrusted text. On a terminal,
/// the last cell of a row wraps between words.
class Table {
public:
    /// Adds a row. `colour` is the colour of its first cell.
    void add(std::vector<std::string> cells, Colour colour = Colour::none);
    /// Adds a line of text between the rows. It does not widen any column.
    void add_line(const std::string& text) { add({text}); }

    /// Removes columns until the table fits `width`, and returns the headings of those that it removed. `headings`
    /// names the columns that may go, by their cells in the first row, with the least useful first.
    std::vector<std::string> remove_columns_to_fit(const std::vector<std::string>& headings, std::size_t width);

    [[nodiscard]] std::string str(const TextStyle& style) const;

private:
    struct Row {
        std::vector<std::string> cells;
        Colour colour;
    };

    /// Returns the width of each column with the gap after it. The last cell of a row does not count.
    [[nodiscard]] std::vector<std::size_t> column_widths() const;
    /// Returns the columns that the table needs if its last cells wrap.
    [[nodiscard]] std::size_t least_width() const;

    std::vector<Row> rows_;
};

} // namespace gpuvm::cli
