#pragma once

#include <optional>
#include <string>

/// Separates a script's output from whatever a login prints before and after it.
namespace gpuvm {

/// Extracts the text between two delimiters from a stream, as the stream arrives.
class DelimitedReader {
public:
    /// The text starts after `delimiter` and '<'. It ends at `delimiter`, '>' and an exit status of three digits.
    explicit DelimitedReader(std::string delimiter) : delimiter_(std::move(delimiter)) {}

    /// Reads the next bytes of the stream, and empties `arrived`.
    void feed(std::string& arrived);

    [[nodiscard]] bool has_started() const { return has_started_; }
    /// Returns the exit status from the closing delimiter, or nothing before that has arrived.
    [[nodiscard]] std::optional<int> status() const { return status_; }
    /// Returns the text that has arrived so far. The caller may remove what it has read.
    [[nodiscard]] std::string& text() { return text_; }

private:
    std::string delimiter_;
    std::string pending_;
    std::string text_;
    bool has_started_ = false;
    std::optional<int> status_;
};

} // namespace gpuvm
