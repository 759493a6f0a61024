#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/verify/verdict.hpp"

#include <functional>

namespace gpuvm::cli {

/// An error case, for a `verify` that has not finished.
[[nodiscard]] std::string unfinished_junit();

/// Runs `verify`, and leaves its verdict or its error in that file as JUnit XML. Until then the file says that it has
/// not finished, so that no kill can leave an earlier run's passes there. Throws `unwritable-file` before it starts.
[[nodiscard]] Verdict with_junit(const Path& path, const std::function<Verdict()>& verify);

} // namespace gpuvm::cli
