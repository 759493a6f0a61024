#pragma once

#include "cli/options/syntax.hpp"

namespace gpuvm::cli {

/// A copy of the user's command line that is edited to correct a mistake. Indexes always refer to the original words.
class CorrectedCommand {
public:
    explicit CorrectedCommand(const Words& words);

    /// Puts any number of words in the place of one original word.
    CorrectedCommand& replace(std::size_t index, Words replacement);
    CorrectedCommand& remove(std::size_t index) { return replace(index, {}); }
    CorrectedCommand& insert_before(std::size_t index, const std::string& word);
    /// Moves the word at `from` so that it comes before the word at `to`.
    CorrectedCommand& move_before(std::size_t from, std::size_t to);

    /// Returns a Finding's fix: the advice, and then the corrected command in a form that can be pasted.
    [[nodiscard]] std::string fix(std::string_view advice) const;

private:
    /// For each original word, the words that now stand in its place.
    std::vector<Words> replacements_;
};

} // namespace gpuvm::cli
