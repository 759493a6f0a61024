#pragma once

#include "cli/command.hpp"

namespace gpuvm::cli {

/// The options of `attach` and `render` that say how the guest sees its GPUs.
class LayoutArguments {
public:
    [[nodiscard]] OptionGroup group();
    /// Throws `usage` if a value is not valid.
    [[nodiscard]] GuestOptions options() const;
    /// Returns whether the user only reserves ports, which is the one request that needs no GPU.
    [[nodiscard]] bool only_reserves_ports(const Selectors& selectors) const;

private:
    GuestOptions options_;
    std::optional<std::string> spare_ports_;
    std::optional<std::string> rom_file_;
};

} // namespace gpuvm::cli
