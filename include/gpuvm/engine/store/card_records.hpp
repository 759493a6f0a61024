#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/model/records.hpp"

/// The records of cards in the state folder: a file for each quarantined card, and a file for each verified card.
namespace gpuvm {

/// Reads the record of every quarantined card. Throws `state-damaged` or `format-newer`.
[[nodiscard]] Quarantines load_quarantines(const Path& state_dir);
void store_quarantine(const Path& state_dir, const Quarantine& quarantine);
void remove_quarantine(const Path& state_dir, PciAddress gpu);

/// Reads what `verify` last found for each card. It skips a file that cannot be read, because the next `verify`
/// replaces it.
[[nodiscard]] Measurements load_measurements(const Path& state_dir);
void store_measurement(const Path& state_dir, const Measurement& measurement);

} // namespace gpuvm
