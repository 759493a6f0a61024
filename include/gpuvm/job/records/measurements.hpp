#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/verify/verify.hpp"

/// What the host remembers of each card from one verdict to the next.
namespace gpuvm {

struct MeasurementUpdate {
    /// The cards that the verdict says anything about.
    std::vector<PciAddress> cards;
    /// For settings that have changed, and for earlier failures that the verdict has not cleared.
    Findings warnings;
};

/// Adds what a verdict says about each of the host's cards.
MeasurementUpdate update_measurements(Measurements& measurements, const Host& host, const Verdict& verdict, Time time);

/// The same in the state folder, and returns the warnings. Trouble with that folder is only logged, since the verdict
/// stands without it.
Findings record_measurements(const Path& state_dir, const Host& host, const Verdict& verdict);

/// Adds the links that the host's cards had earlier.
[[nodiscard]] Criteria with_earlier_link_widths(Criteria criteria, const Path& state_dir, const Host& host);

/// Verifies a running domain, and records that, unless the host is a dump.
[[nodiscard]] Verdict verify_and_record(const Sources& sources, const std::string& domain,
                                        const ConnectOptions& options, const Criteria& criteria);
/// The same for this machine's own GPUs.
[[nodiscard]] Verdict verify_and_record_here(const Sources& sources, const Criteria& criteria, Duration fabric_timeout);

} // namespace gpuvm
