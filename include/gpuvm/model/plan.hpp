#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/domain/edit.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/model/hypervisor.hpp"
#include "gpuvm/model/records.hpp"

namespace gpuvm {

/// A domain names a host device.
struct Claim {
    std::string domain;
    std::string uuid;
    /// In the running guest, as against the stored definition. A domain may have a claim of each kind.
    bool live = false;
    /// libvirt binds it at start.
    bool managed = false;
    /// Empty unless gpuvm put it there.
    std::optional<OwnedDevice> record = {};

    [[nodiscard]] bool binds_on_start() const { return managed && record && record->guard; }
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

/// Makes these functions release pending, unless they are pinned.
void give_up(Bindings& bindings, const std::vector<PciAddress>& functions);

/// The devices that gpuvm's rules put on VFIO at boot.
using BootRules = std::map<PciAddress, PciIdentity>;

/// Everything that a plan depends on, apart from the request and its domain.
struct World {
    Host host;
    Claims claims = {};
    Bindings bindings = {};
    BootRules boot_rules = {};
    Leases leases = {};
    Quarantines quarantines = {};
    bool hook_installed = false;
    bool is_root = true;
    /// The connection is to a user's own libvirt.
    bool is_session = false;
    // These cost further calls, and are filled in only for a plan that turns out to depend on them.
    Hypervisor hypervisor = {};
    /// By other domains.
    NumberSet pinned_cpus = {};
    /// libvirt was asked for those, and did not answer.
    bool pins_unknown = false;
    Measurements measurements = {};

    [[nodiscard]] std::vector<Claim> claims_on(PciAddress address) const;
    /// Null if no job has the function.
    [[nodiscard]] const Lease* lease_on(PciAddress address) const;
    /// A job claims its cards before its domain exists. This adds those claims.
    void claim_leased_cards();
    /// Leaves the records as reclaiming that job would.
    void forget_job(const Lease& lease);
};

struct DomainState {
    std::string name;
    std::string uuid;
    std::string stored_xml;
    /// Present while the domain runs.
    std::optional<std::string> live_xml = {};
    bool persistent = true;
    bool managed_save = false;
    /// The host memory that its QEMU has. Asked for only before a hot-plug.
    std::uint64_t resident = 0;
};

/// In the order in which they run.
enum class Action {
    unplug,
    persistence_off,
    bind,
    write_rule,
    install_hook,
    define,
    remove_rule,
    release,
    persistence_on,
    plug,
    start,
    /// Before any plan, and never a part of one.
    reclaim,
};

[[nodiscard]] std::string_view name_of(Action action);
[[nodiscard]] std::optional<Action> action_named(std::string_view name);
/// It changes a file in /etc, as against a driver or a domain.
[[nodiscard]] bool is_on_file(Action action);

struct Step {
    Action action = Action::define;
    /// Empty for a step on the domain or the hook.
    std::optional<PciAddress> device;
    std::string description;

    bool operator==(const Step&) const = default;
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
    BootRules boot_rules = {};
    /// The running guest's devices will differ from its definition.
    bool pending_restart = false;
    /// Some device goes to VFIO only at the host's next boot.
    bool pending_reboot = false;
    /// Why the definition gets what it does, beyond its devices.
    std::vector<std::string> reasons = {};
    /// The <hostdev> of each `plug` or `unplug` step.
    std::map<PciAddress, std::string> live_devices = {};
    bool depends_on_versions = false;
    bool depends_on_pins = false;
};

/// A plan that leaves everything as it is.
[[nodiscard]] Plan empty_plan(const World& world);

} // namespace gpuvm
