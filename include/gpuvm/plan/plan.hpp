#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/domain/edit.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// A domain names a host device.
struct Claim {
    std::string domain;
    std::string uuid;
    /// In the running guest, as against the stored definition. A domain may have a claim of each kind.
    bool live = false;
};

using Claims = std::multimap<PciAddress, Claim>;

/// gpuvm's record of a function that it put on VFIO, or was told to keep there.
struct Binding {
    PciIdentity device;
    std::optional<std::string> host_driver = {};
    /// Persistence mode was on, and is to be restored.
    bool persistence = false;
    /// By `bind`: it stays on VFIO until `unbind`.
    bool pinned = false;
    /// To be given back as soon as no domain names it.
    bool release_pending = false;

    bool operator==(const Binding&) const = default;
};

using Bindings = std::map<PciAddress, Binding>;

/// Everything that a plan depends on, apart from the request and its domain.
struct World {
    Host host;
    Claims claims = {};
    Bindings bindings = {};
    bool is_root = true;

    [[nodiscard]] std::vector<Claim> claims_on(PciAddress address) const;
};

struct DomainState {
    std::string name;
    std::string uuid;
    std::string stored_xml;
    /// Present while the domain runs.
    std::optional<std::string> live_xml = {};
    bool persistent = true;
    bool managed_save = false;
};

enum class Action { persistence_off, bind, define, release, persistence_on, start };

[[nodiscard]] std::string_view name_of(Action action);

struct Step {
    Action action;
    /// Empty for a step on the domain.
    std::optional<PciAddress> device;
    std::string description;
};

struct Plan {
    /// The cards that the command is about.
    std::vector<PciAddress> gpus = {};
    std::vector<Finding> findings = {};
    std::vector<Step> steps = {};
    /// What the `define` step does.
    Edit edit = {};
    /// The stored state once every step has run.
    Bindings bindings = {};
    /// The running guest's devices will differ from its definition.
    bool pending_restart = false;
};

/// What to store while the plan runs. Every function in motion is `release_pending`, so after a crash the definition
/// decides: what a domain names stays on VFIO, and the rest goes back to the host.
[[nodiscard]] Bindings interim_bindings(const World& world, const Plan& plan);

} // namespace gpuvm
