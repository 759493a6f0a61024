#pragma once

#include "gpuvm/apply/observe.hpp"
#include "gpuvm/verify/verify.hpp"

namespace gpuvm {

/// Adds what a domain's verdict says about each of the host's cards. Returns the cards that it says anything about.
std::vector<PciAddress> update_measurements(Measurements& measurements, const Host& host, const Verdict& verdict,
                                            Time time);

/// The same in the state folder. Trouble with that is only logged, since the verdict stands without it.
void record_measurements(const Path& state_dir, const Host& host, const Verdict& verdict);

/// Verifies a running domain, and records that, unless the host is a dump.
[[nodiscard]] Verdict verify_and_record(const Sources& sources, const std::string& domain, const VisitOptions& options,
                                        const Criteria& criteria);

} // namespace gpuvm
