#pragma once

#include "gpuvm/guest/visit.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/verify/verdict.hpp"

namespace gpuvm {

[[nodiscard]] Verdict verify_this_machine(Duration check_timeout);
[[nodiscard]] Verdict verify_host(const VisitOptions& options, Duration check_timeout);
[[nodiscard]] Verdict verify_domain(const Host& host, const virt::Domain& domain, VisitOptions options,
                                    Duration check_timeout);

} // namespace gpuvm
