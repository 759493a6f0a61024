#pragma once

#include "gpuvm/cli/result.hpp"

/// The parts of `to_text` that have files of their own.
namespace gpuvm::cli {

[[nodiscard]] std::string listing_text(const Listing& listing);
[[nodiscard]] std::string details_text(const CardDetails& details);
[[nodiscard]] std::string verdict_text(const Verdict& verdict, bool colour);

} // namespace gpuvm::cli
