#include "plan/layout/guest_layout.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/hardware/pinning.hpp"
#include "gpuvm/host/topology.hpp"
#include "plan/layout/address_space.hpp"
#include "plan/layout/cliques.hpp"
#include "plan/layout/hot_plug.hpp"
#include "plan/layout/numa.hpp"
#include "plan/select/boards.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

namespace gpuvm {
namespace {

Definition with_edit(Definition definition, const Edit& edit) {
    apply_edit(definition, edit);
    return definition;
}

/// Puts each NIC that shares a PCIe switch with a GPU on the host behind one switch with it in the guest too. NCCL uses
/// GPUDirect RDMA only then. Devices that the user placed, or that are placed for hot-plug, are not moved.
void add_switch_groups(const Host& host, const Definition& draft, const Ownership& ownership, Placements& placements,
                       LayoutChanges& changes) {
    std::vector<const PciDevice*> gpus;
    std::vector<const PciDevice*> nics;
    for (const auto& [address, owned] : ownership.devices) {
        const auto hostdev = draft.hostdev(address);
        const auto place = hostdev ? draft.guest_address(hostdev->element) : std::nullopt;
        const PciDevice* device = host.find(address);
        if (device != nullptr && !owned.hot_plug && place && place->function == 0 &&
            ownership.ports.contains(place->bus)) {
            if (device->pci_class.is_display()) {
                gpus.push_back(device);
            } else if (device->pci_class.is_network()) {
                nics.push_back(device);
            }
        }
    }
    for (const PciDevice* nic : nics) {
        // Among GPUs that are equally near, prefer one that has no NIC yet.
        const auto rank = [&](const PciDevice* gpu) {
            return std::pair(distance_between(*gpu, *nic), placements[gpu->address].switch_group.has_value());
        };
        const auto gpu =
            std::min_element(gpus.begin(), gpus.end(), [&](auto* a, auto* b) { return rank(a) < rank(b); });
        if (gpu != gpus.end() && rank(*gpu).first <= Distance::switches) {
            Placement& placement = placements[(*gpu)->address];
            placement.switch_group = (*gpu)->address;
            placements[nic->address] = placement;
            changes.reasons.push_back(fmt::format(
                "the NIC {} shares a PCIe switch with the GPU {} on the host, so the two share one in the guest too",
                nic->address.str(), (*gpu)->address.str()));
        }
    }
}

Placements plan_placements(const Host& host, const Definition& draft, const Ownership& ownership, const NumaPlan& numa,
                           LayoutChanges& changes) {
    Placements placements;
    for (const auto& [address, owned] : ownership.devices) {
        const PciDevice* device = host.find(address);
        const auto node = device != nullptr ? numa_node_of(host, *device) : std::nullopt;
        if (!node || !numa.guest_nodes.contains(*node) || owned.role == Role::fabric) {
            continue;
        }
        if (!owned.hot_plug || read_chipset(draft) != Chipset::i440fx) {
            placements[address].node = numa.guest_nodes.at(*node);
        } else if (device->pci_class.is_display()) {
            changes.findings.push_back(
                as_warning({codes::numa_unfit, "the guest cannot see the NUMA node of " + address.str(),
                            "on an i440fx machine, a card needs an expander bus to show its node, and could not be "
                            "unplugged from there",
                            "change the domain's machine type to q35"}));
        }
    }
    add_switch_groups(host, draft, ownership, placements, changes);
    std::erase_if(placements, [](const auto& entry) { return entry.second == Placement{}; });
    return placements;
}

/// Returns the host CPUs that an earlier `attach --numa` pinned this domain to.
NumberSet previously_pinned_cpus(const Definition& stored) {
    return read_ownership(stored).layout_options.numa ? read_pinning(stored).pinned_cpus() : NumberSet();
}

/// Returns gpuvm's NUMA settings that must stay as they are. That is all that are still in effect if the user has
/// changed one of them, since the rest can then not be planned again. Otherwise it returns none.
std::vector<Setting> pins_to_keep(const Definition& stored, const Definition& draft) {
    const Pinning user_pinning = read_pinning(draft);
    std::vector<Setting> pins;
    bool is_mixed = false;
    for (const AppliedSetting& applied : read_ownership(stored).domain_settings.settings) {
        const std::string& path = applied.setting.path;
        const bool is_cell = path.starts_with("cpu/numa/");
        const bool is_cpu = path.starts_with("cputune/");
        const bool is_memory = path.starts_with("numatune/");
        if ((is_cell || is_cpu || is_memory) && is_in_effect(stored, DomainSettings{{applied.setting}})) {
            pins.push_back(applied.setting);
            is_mixed = is_mixed || (user_pinning.pins_cpus() && !is_memory) || (user_pinning.binds_memory() && !is_cpu);
        }
    }
    return is_mixed ? pins : std::vector<Setting>();
}

NumaPlan plan_numa_with_kept_pins(const World& world, const Definition& stored, Definition draft) {
    const DomainSettings kept{pins_to_keep(stored, draft)};
    AppliedDomainSettings applied;
    update_settings(draft, applied, kept);
    NumaPlan numa = plan_numa(world, draft, previously_pinned_cpus(stored));
    numa.changes.domain_settings.settings.insert(numa.changes.domain_settings.settings.begin(), kept.settings.begin(),
                                                 kept.settings.end());
    return numa;
}

void explain_moves(const Definition& before, const Definition& after, LayoutChanges& changes) {
    std::map<PciAddress, std::optional<PciAddress>> places;
    for (const Hostdev& hostdev : before.hostdevs()) {
        places.emplace(hostdev.source, before.guest_address(hostdev.element));
    }
    std::vector<PciAddress> moved;
    for (const Hostdev& hostdev : after.hostdevs()) {
        if (const auto from = std::exchange(places[hostdev.source], std::nullopt);
            from && !hostdev.hidden && after.guest_address(hostdev.element) != from) {
            moved.push_back(hostdev.source);
        }
    }
    if (!moved.empty()) {
        changes.reasons.push_back("the guest's PCI buses are rearranged, which changes the guest address of " +
                                  join(moved));
    }
}

/// Runs `action`, and turns a `bad-xml` error into an `unchecked` warning. A file that is given to `render` may have a
/// placeholder where a number belongs.
void warn_on_placeholder(Findings& findings, const std::string& what, const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        if (error.finding().code != codes::bad_xml) {
            throw;
        }
        findings.push_back(as_warning({codes::unchecked, "could not check " + what, error.finding().cause,
                                       "render the definition again when that value is filled in"}));
    }
}

Findings check_final_definition(const Host& host, const Definition& definition) {
    Findings findings;
    warn_on_placeholder(findings, "the guest's pinning", [&] { findings = check_pinning(host, definition); });
    append(findings, check_boards(host, definition.host_addresses()));
    append(findings, check_kvm_visible(definition));
    return findings;
}

/// Adds the settings for the guest's address space to `changes`. The settings so far are first applied to `draft`,
/// since the windows that they reserve on ports need address space too.
void add_address_space(const World& world, Definition& draft, LayoutChanges& changes) {
    AppliedDomainSettings applied;
    update_settings(draft, applied, changes.domain_settings);
    warn_on_placeholder(changes.findings, "the guest's address space",
                        [&] { changes.add(fit_address_space(world.host, draft, world.hypervisor).changes); });
}

} // namespace

void GuestLayout::add_to(Plan& plan) const {
    plan.edit = edit;
    append(plan.findings, findings);
    plan.reasons.insert(plan.reasons.end(), reasons.begin(), reasons.end());
    plan.depends_on_versions = plan.depends_on_versions || depends_on_versions;
    plan.depends_on_pins = plan.depends_on_pins || depends_on_pins;
}

GuestLayout plan_guest_layout(const World& world, const Definition& stored, Edit edit) {
    // The draft has the new devices and none of gpuvm's settings, so that every setting is planned again from the
    // start.
    edit.placements.emplace();
    edit.domain_settings.emplace();
    Definition draft = with_edit(stored, edit);
    const Ownership ownership = read_ownership(draft);
    if (ownership.is_idle()) {
        return {std::move(draft), std::move(edit)};
    }
    const NumaPlan numa = ownership.layout_options.numa ? plan_numa_with_kept_pins(world, stored, draft) : NumaPlan{};
    LayoutChanges changes = numa.changes;
    edit.placements = plan_placements(world.host, draft, ownership, numa, changes);
    if (!edit.placements->empty()) {
        draft = with_edit(stored, edit);
    }
    if (ownership.layout_options.p2p) {
        changes.add(plan_cliques(world, draft));
    }
    if (ownership.layout_options.hide_kvm && element_at(draft, "features/kvm/hidden").attribute("state") != "on") {
        changes.domain_settings.settings.push_back({"features/kvm/hidden", {{"state", "on"}}});
    }
    changes.add(size_hot_plug_ports(world, draft));
    add_address_space(world, draft, changes);

    edit.domain_settings = changes.domain_settings;
    if (ownership.layout_options.numa && !world.pinned_cpus.is_known()) {
        changes.findings.push_back(
            as_warning({codes::unchecked, "could not check which CPUs other domains pin",
                        "libvirt did not answer, so gpuvm may have chosen CPUs that another domain uses",
                        "pass --connect with the connection that will run the domain"}));
    }
    if (changes.depends_on_versions && world.hypervisor.is_assumed) {
        changes.findings.push_back(as_warning({codes::unchecked, "could not check the versions of libvirt and QEMU",
                                               fmt::format("the plan assumes libvirt {} and QEMU {}",
                                                           world.hypervisor.libvirt.str(), world.hypervisor.qemu.str()),
                                               "pass --connect with the QEMU connection that will run the domain"}));
    }
    const bool has_no_settings = changes.domain_settings == DomainSettings{} &&
                                 read_ownership(stored).domain_settings == AppliedDomainSettings{};
    Definition result = has_no_settings ? std::move(draft) : with_edit(stored, edit);
    append(changes.findings, check_final_definition(world.host, result));
    explain_moves(stored, result, changes);
    return {std::move(result),
            std::move(edit),
            changes.findings,
            changes.reasons,
            changes.depends_on_versions,
            ownership.layout_options.numa};
}

Findings check_guest_layout(const World& world, const DomainState& domain) {
    const Definition definition(domain.stored_xml);
    const std::vector<PciAddress> present = definition.host_addresses();
    const auto gpu = std::find_if(present.begin(), present.end(),
                                  [&](PciAddress address) { return world.host.card_with(address).has_value(); });
    if (gpu == present.end()) {
        return {};
    }
    const AddressSpace space = fit_address_space(world.host, definition, world.hypervisor);
    const LayoutChanges& changes = space.changes;
    Findings findings = changes.findings;
    if (changes.domain_settings != DomainSettings{}) {
        findings.push_back(
            {space.is_too_wide ? codes::address_width : codes::mmio_window,
             fmt::format("the firmware of domain '{}' may leave a BAR without a usable address", domain.name),
             "the definition lacks settings that attach would add: " + join(changes.reasons, "; "),
             "to add those settings, run: " +
                 gpuvm_command({"attach", gpuvm_domain(domain.name, domain.uuid), gpu->str()})});
    }
    append(findings, check_final_definition(world.host, definition));
    return findings;
}

} // namespace gpuvm
