#pragma once

#include "gpuvm/verify/criteria.hpp"
#include "gpuvm/verify/expectation.hpp"
#include "verify/report_reader.hpp"

namespace gpuvm {

/// `expectation` is empty for a machine that is no domain. Does no I/O.
[[nodiscard]] Verdict judge(const ProbeReport& report, const Criteria& criteria,
                            const std::optional<Expectation>& expectation);

} // namespace gpuvm
