#pragma once

#include "gpuvm/guest/connect.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/verify/criteria.hpp"
#include "gpuvm/verify/expectation.hpp"

namespace gpuvm {

/// Takes an errand to some machine.
using Connector = std::function<LoginResult(const ShellTask&)>;

/// While the NVLink fabric is not ready, it tries again for up to `fabric_timeout`.
[[nodiscard]] Verdict verify(const Connector& connector, const Criteria& criteria, Duration fabric_timeout,
                             const std::optional<Expectation>& expectation = std::nullopt,
                             const std::optional<std::string>& domain = std::nullopt);

[[nodiscard]] Verdict verify_host(const ConnectOptions& options, const Criteria& criteria);
[[nodiscard]] Verdict verify_domain(const Host& host, const virt::Domain& domain, ConnectOptions options,
                                    const Criteria& criteria);

} // namespace gpuvm
