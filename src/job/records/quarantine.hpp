#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/job/report.hpp"

namespace gpuvm {

/// Quarantines the card that is to blame for a job's error, and notes that in its report. False if none is.
///
/// Throws the error at a second card. A fault that two cards share is more likely the template's or the host's, and a
/// bad template must not take the cards out of use one after another.
[[nodiscard]] bool quarantine_faulty_card(const Sources& sources, const Error& error, JobReport& report);

} // namespace gpuvm
