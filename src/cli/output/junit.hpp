#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/verify/verdict.hpp"

#include <functional>

/// Writes the result of `verify` as JUnit XML, for --junit.
namespace gpuvm::cli {

/// Returns a JUnit document with one error, which says that `verify` has not finished.
[[nodiscard]] std::string unfinished_junit();

/// Calls `verify`, and writes its verdict or its error to `path` as JUnit XML. Until then the file says that `verify`
/// has not finished, so that a kill cannot leave the passes of an earlier run there. If the file cannot be written,
/// this throws `unwritable-file` before it calls `verify`.
[[nodiscard]] Verdict with_junit(const Path& path, const std::function<Verdict()>& verify);

} // namespace gpuvm::cli
