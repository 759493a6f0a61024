#pragma once

#include "cli/command.hpp"

namespace gpuvm::cli {

/// The options that ask for cards without naming them.
class ChoiceArguments {
public:
    void declare(Syntax& syntax);
    /// Empty if none of them is given. Throws `usage`.
    [[nodiscard]] std::optional<GpuRequest> wanted(const Config& config) const;

private:
    std::optional<std::string> count_;
    std::optional<std::string> model_;
    std::optional<std::string> memory_;
    std::vector<std::string> needs_;
    std::optional<std::string> pool_;
};

} // namespace gpuvm::cli
