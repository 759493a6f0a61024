#pragma once

#include <string>
#include <vector>

namespace gpuvm::cli {

enum class Colour { none, red, green, yellow };

/// Printable text, in colour if `enabled`.
[[nodiscard]] std::string paint(std::string_view text, Colour colour, bool enabled);

/// Left-aligned columns. Cells may hold anybody's text.
class Table {
public:
    /// `colour` is for the first cell.
    void add(std::vector<std::string> cells, Colour colour = Colour::none);
    [[nodiscard]] std::string str(bool colour_enabled = false) const;

private:
    struct Row {
        std::vector<std::string> cells;
        Colour colour;
    };

    std::vector<Row> rows_;
};

} // namespace gpuvm::cli
