#pragma once

#include "gpuvm/guest/visit.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/verify/criteria.hpp"

namespace gpuvm {

[[nodiscard]] Verdict verify_this_machine(const Criteria& criteria);
[[nodiscard]] Verdict verify_host(const VisitOptions& options, const Criteria& criteria);
[[nodiscard]] Verdict verify_domain(const Host& host, const virt::Domain& domain, VisitOptions options,
                                    const Criteria& criteria);

} // namespace gpuvm
