#pragma once

#include <optional>
#include <string>

namespace gpuvm {

/// Cuts out of a stream what lies between two marks, as it arrives.
class DelimitedReader {
public:
    /// The stream has `delimiter` and '<' before the passage, and `delimiter`, '>' and three digits after it.
    explicit DelimitedReader(std::string delimiter) : delimiter_(std::move(delimiter)) {}

    /// Takes all of `arrived`.
    void feed(std::string& arrived);

    [[nodiscard]] bool has_started() const { return has_started_; }
    /// Those digits, once it has ended.
    [[nodiscard]] std::optional<int> status() const { return status_; }
    /// So far. The caller may consume it.
    [[nodiscard]] std::string& text() { return text_; }

private:
    std::string delimiter_;
    std::string pending_;
    std::string text_;
    bool has_started_ = false;
    std::optional<int> status_;
};

} // namespace gpuvm
