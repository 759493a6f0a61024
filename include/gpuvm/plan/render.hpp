#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/plan/selection.hpp"

namespace gpuvm {

struct Rendered {
    std::string xml;
    bool changed = false;
    /// Warnings: what would keep this definition from starting on this host.
    std::vector<Finding> findings;
};

/// The XML half of `attach`.
[[nodiscard]] Rendered render(const Host& host, Definition definition, const Selection& selection);

} // namespace gpuvm
