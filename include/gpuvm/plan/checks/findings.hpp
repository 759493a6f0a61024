#pragma once

#include "gpuvm/base/error.hpp"

/// What all checks of the host share. A check returns everything that it finds, and never throws a refusal itself.
namespace gpuvm {

/// Makes the warning for something that could not be checked. `what` completes the sentence "could not check ...".
[[nodiscard]] Finding unchecked(const std::string& what);

/// Returns the codes that --force accepts.
[[nodiscard]] std::vector<Code> forceable_codes();

/// Turns each finding with one of the `forced` codes into a warning.
void apply_force(Findings& findings, const std::vector<Code>& forced);

} // namespace gpuvm
