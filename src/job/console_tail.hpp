#pragma once

#include <string>
#include <string_view>

namespace gpuvm {

/// The end of what a guest has written to its console.
class ConsoleTail {
public:
    void add(std::string_view output);

    /// Its last lines that are not blank, joined by " / ", without a terminal's escape sequences.
    [[nodiscard]] std::string str() const;

private:
    std::string bytes_;
};

} // namespace gpuvm
