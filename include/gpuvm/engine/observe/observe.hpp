#pragma once

#include "gpuvm/host/usage.hpp"
#include "gpuvm/model/plan.hpp"
#include "gpuvm/virt/connection.hpp"

namespace gpuvm {

/// Where a command gets its facts. A host dump describes some other machine, or some other time, so with one this
/// machine's libvirt and state count only if the command line names them.
struct Sources {
    std::string uri;
    bool use_libvirt = true;
    std::optional<Path> state_dir;
    std::optional<Path> host_file;
};

/// Without model names, for a caller that has a better moment to look them up.
[[nodiscard]] Host observe_devices(const Sources& sources);
[[nodiscard]] Host observe_host(const Sources& sources);

// These add to a Host, and do nothing for a dump, which has it all already. They skip addresses that the host lacks.
void observe_models(const Sources& sources, Host& host);
void observe_platform(const Sources& sources, Host& host);
void observe_usage(const Sources& sources, Host& host, std::vector<PciAddress> addresses, UsageReader& reader);
void observe_condition(const Sources& sources, Host& host, const std::vector<PciAddress>& addresses);
/// Also that of every GPU, since a port may be reserved for any.
void observe_layout(const Sources& sources, Host& host, const std::vector<PciAddress>& addresses);

/// The bindings, quarantines and leases, and the claims of those jobs.
void observe_state(const Sources& sources, World& world);
/// Fills in all of a World but its host, and adds to the domains' claims those of the jobs.
void observe_records(const Sources& sources, World& world);
/// From every definition, stored and live.
[[nodiscard]] Claims observe_claims(const virt::Connection& connection);
[[nodiscard]] Hypervisor observe_hypervisor(const virt::Connection& connection);
/// The host CPUs that any definition pins, stored or live, apart from those of the domain with this name.
[[nodiscard]] NumberSet observe_pins(const virt::Connection& connection, const std::string& own_name);
/// The definition has its passwords only with read-write access.
[[nodiscard]] DomainState observe_domain(const virt::Domain& domain, virt::Access access);

} // namespace gpuvm
