#pragma once

#include "gpuvm/plan/plan.hpp"
#include "gpuvm/plan/selection.hpp"

/// A plan for each changing command. None does any I/O. A refusal is a finding in the plan; bad input is thrown.
namespace gpuvm {

struct AttachOptions {
    bool start = false;
    /// Other domains may name the same card, and take turns with it.
    bool shared = false;
};

/// Other devices of the domain, with managed='yes', that libvirt would unbind from the host if it started the domain.
[[nodiscard]] std::vector<PciAddress> functions_taken_at_start(const Host& host, const DomainState& domain,
                                                               const Selection& selection);
[[nodiscard]] Plan plan_attach(const World& world, const DomainState& domain, const Selection& selection,
                               AttachOptions options);

/// The functions that `detach` would take out. It goes by the definition first, since a card may have left the host.
[[nodiscard]] std::vector<PciAddress> functions_to_detach(const Host& host, const DomainState& domain,
                                                          const Selectors& selectors);
[[nodiscard]] Plan plan_detach(World world, const DomainState& domain, const Selectors& selectors);

[[nodiscard]] Plan plan_bind(const World& world, const Selection& selection);
[[nodiscard]] Plan plan_unbind(const World& world, const Selection& selection);

/// The bindings that are release pending; with `prune`, every binding that is not pinned.
[[nodiscard]] std::vector<PciAddress> functions_to_recover(const Bindings& bindings, bool prune);
[[nodiscard]] Plan plan_recover(const World& world, const std::vector<PciAddress>& functions);

} // namespace gpuvm
