#pragma once

#include "gpuvm/verify/criteria.hpp"
#include "gpuvm/verify/expectation.hpp"
#include "verify/report_reader.hpp"

/// Turns the probe's report into a verdict.
namespace gpuvm {

/// Judges a report, without any I/O. `expectation` has no value for a machine that is not a domain of this host.
[[nodiscard]] Verdict judge(const ProbeReport& report, const Criteria& criteria,
                            const std::optional<Expectation>& expectation);

} // namespace gpuvm
