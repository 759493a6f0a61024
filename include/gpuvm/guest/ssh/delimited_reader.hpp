#pragma once

#include <optional>
#include <string>

namespace gpuvm {

/// Cuts out of a stream what lies between two marks, as it arrives.
class DelimitedReader {
public:
    /// The stream has `mark` and '<' before the passage, and `mark`, '>' and three digits after it.
    explicit DelimitedReader(std::string mark) : mark_(std::move(mark)) {}

    /// Takes all of `arrived`.
    void feed(std::string& arrived);

    [[nodiscard]] bool has_begun() const { return has_begun_; }
    /// Those digits, once it has ended.
    [[nodiscard]] std::optional<int> ending() const { return ending_; }
    /// So far. The caller may consume it.
    [[nodiscard]] std::string& text() { return text_; }

private:
    std::string mark_;
    std::string pending_;
    std::string text_;
    bool has_begun_ = false;
    std::optional<int> ending_;
};

} // namespace gpuvm
