#pragma once

#include "gpuvm/verify/baseline.hpp"
#include "gpuvm/verify/requirements.hpp"

namespace gpuvm {

/// What to run, and what to hold the results against.
struct Criteria {
    protocol::Suite suite = {};
    /// Left out on request. Each gets a row that says so.
    std::set<protocol::Check> skipped = {};
    std::vector<Requirement> requirements = {};
    std::optional<Baseline> baseline = {};
    /// A link with lanes missing is only a warning.
    bool despite_link = false;
};

} // namespace gpuvm
