#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/model/records.hpp"

/// A file in the state folder for each card that is in quarantine, and one for each that has been verified.
namespace gpuvm {

/// Throws `state-damaged` or `format-newer`.
[[nodiscard]] Quarantines load_quarantines(const Path& state_dir);
void store_quarantine(const Path& state_dir, const Quarantine& quarantine);
void remove_quarantine(const Path& state_dir, PciAddress gpu);

/// Without those that cannot be read, since the next `verify` replaces them.
[[nodiscard]] Measurements load_measurements(const Path& state_dir);
void store_measurement(const Path& state_dir, const Measurement& measurement);

} // namespace gpuvm
