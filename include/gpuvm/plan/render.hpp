#pragma once

#include "gpuvm/plan/planners.hpp"

namespace gpuvm {

struct Rendered {
    std::string xml;
    bool changed = false;
    std::vector<std::string> reasons;
    /// Warnings: what would keep this definition from starting on this host.
    std::vector<Finding> findings;
};

/// The XML half of `attach`. Throws if the definition cannot be made to work.
[[nodiscard]] Rendered render(const World& world, const Definition& definition, const Selection& selection,
                              const GuestOptions& options, const std::vector<Code>& forced = {});

} // namespace gpuvm
