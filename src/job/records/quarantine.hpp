#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/job/report.hpp"

/// Quarantines a card that has made a job fail.
namespace gpuvm {

/// Quarantines the card that caused a job's error, and records that in the report. Returns false if no card caused it.
/// Throws the error if a second card fails. A fault that two cards share is more likely the template's or the host's,
/// and a bad template must not put one card after another in quarantine.
[[nodiscard]] bool quarantine_faulty_card(const Sources& sources, const Error& error, JobReport& report);

} // namespace gpuvm
