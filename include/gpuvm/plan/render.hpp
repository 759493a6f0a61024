#pragma once

#include "gpuvm/plan/planners.hpp"

namespace gpuvm {

/// The result of `gpuvm render`.
struct Rendered {
    std::string xml;
    bool changed = false;
    std::vector<std::string> reasons;
    /// Warnings about what would keep this definition from starting on this host.
    std::vector<Finding> findings;
};

/// Edits a definition as `attach` would, and plans nothing for the host. Throws if the definition cannot be made to
/// work.
[[nodiscard]] Rendered render(const World& world, const Definition& definition, const Selection& selection,
                              const GuestOptions& options, const std::vector<Code>& forced = {});

} // namespace gpuvm
