#include "plan/drivers.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/plan/checks/devices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace gpuvm {
namespace {

Finding needs_root(const PciDevice& device) {
    return {codes::needs_root, "only root can change the driver of " + device.label(), "",
            device.on_vfio()
                ? "run the command as root"
                : fmt::format("run the command as root, or run 'sudo gpuvm bind {}' once", device.address.str())};
}

bool is_claimed(const World& world, PciAddress address, Obstacle obstacle) {
    const std::vector<Claim> claims = world.claims_on(address);
    return std::any_of(claims.begin(), claims.end(),
                       [&](const Claim& claim) { return stands_in_way(claim, obstacle); });
}

/// Some stored definition needs the device on VFIO.
bool is_needed(const World& world, PciAddress address) {
    const std::vector<Claim> claims = world.claims_on(address);
    return std::any_of(claims.begin(), claims.end(),
                       [](const Claim& claim) { return !claim.live && !claim.binds_on_start(); });
}

/// A host driver on any member would spoil the whole group for its guest.
bool is_group_needed(const World& world, PciAddress address) {
    const auto group = world.host.find(address) != nullptr ? world.host.group_of(address) : std::vector{address};
    return std::any_of(group.begin(), group.end(), [&](PciAddress member) { return is_needed(world, member); });
}

void record_host_side(const PciDevice& device, bool persistence, Plan& plan) {
    Binding& binding = plan.bindings[device.address];
    // For a device that is on its way back, the record knows better than the host how it was.
    const Binding earlier = binding.device == device ? binding : Binding{};
    binding = {device.identity(), device.driver ? device.driver : earlier.host_driver,
               persistence || (earlier.release_pending && earlier.persistence), earlier.pinned};
}

bool has_rule(const World& world, const PciDevice& device) {
    const auto rule = world.boot_rules.find(device.address);
    return rule != world.boot_rules.end() && rule->second == device;
}

void add_rule_step(const PciDevice& device, Plan& plan) {
    plan.boot_rules[device.address] = device.identity();
    plan.steps.push_back({Action::write_rule, device.address, "have " + device.label() + " go to VFIO at every boot"});
}

void add_bind_steps(const PciDevice& device, Plan& plan) {
    const bool persistence = device.usage.persistence == Persistence::on;
    record_host_side(device, persistence, plan);
    if (persistence) {
        plan.steps.push_back(
            {Action::persistence_off, device.address, "turn off persistence mode on " + device.label()});
    }
    plan.steps.push_back({Action::bind, device.address,
                          fmt::format("move {} from {} to VFIO", device.label(), device.driver.value_or("no driver"))});
}

/// Why the device cannot leave VFIO now.
Findings check_releasable(const World& world, const PciDevice& device) {
    Findings findings = check_claims(world, world.host.group_of(device.address), "", Obstacle::vfio_claim,
                                     "detach it from that domain, and stop the domain");
    if (findings.empty()) {
        findings = world.is_root ? check_holders(device) : Findings{needs_root(device)};
    }
    return findings;
}

} // namespace

void plan_to_vfio(const World& world, const std::vector<PciAddress>& functions, Plan& plan) {
    bool asked_for_root = false;
    for (const PciAddress address : functions) {
        const PciDevice& device = world.host.at(address);
        if (device.on_vfio()) {
            append(plan.findings, check_unused_on_vfio(world, device));
            if (const auto known = plan.bindings.find(address); known != plan.bindings.end()) {
                known->second.release_pending = false;
            }
            continue;
        }
        Findings findings = check_idle(device);
        if (!world.is_root) {
            std::erase_if(findings, [](const Finding& finding) { return finding.code == codes::holders_unknown; });
            if (!std::exchange(asked_for_root, true)) {
                findings.insert(findings.begin(), needs_root(device));
            }
        }
        append(plan.findings, findings);
        add_bind_steps(device, plan);
    }
    for (const PciAddress address : functions) {
        const PciDevice& device = world.host.at(address);
        if (device.on_vfio() ? !lacks_boot_rule(world, device) : has_rule(world, device)) {
            continue;
        }
        if (world.is_root) {
            add_rule_step(device, plan);
        } else if (device.on_vfio()) {
            plan.findings.push_back(no_boot_rule(device));
        }
    }
}

void plan_to_vfio_at_boot(const World& world, const std::vector<PciAddress>& functions, Plan& plan) {
    for (const PciAddress address : functions) {
        const PciDevice& device = world.host.at(address);
        if (!device.on_vfio()) {
            append(plan.findings, check_dispensable(device));
            record_host_side(device, false, plan);
            plan.pending_reboot = true;
        } else if (const auto known = plan.bindings.find(address); known != plan.bindings.end()) {
            known->second.release_pending = false;
        }
        if (!has_rule(world, device)) {
            add_rule_step(device, plan);
        }
    }
    if (!world.is_root && !plan.steps.empty()) {
        plan.findings.push_back({codes::needs_root, "only root can write a boot rule", "", "run the command as root"});
    }
}

Findings plan_to_host(const World& world, const std::vector<PciAddress>& functions, Plan& plan) {
    for (const PciAddress address : functions) {
        const auto known = plan.bindings.find(address);
        if ((known == plan.bindings.end() || !known->second.pinned) && !is_group_needed(world, address)) {
            plan_rule_removal(world, address, plan);
        }
    }
    return plan_release(world, functions, plan);
}

void plan_rule_removal(const World& world, PciAddress address, Plan& plan) {
    if (world.is_root && plan.boot_rules.erase(address) != 0) {
        plan.steps.push_back({Action::remove_rule, address, "leave " + address.str() + " to the host at boot"});
    }
}

Findings plan_release(const World& world, const std::vector<PciAddress>& functions, Plan& plan) {
    Findings obstacles;
    for (const PciAddress address : functions) {
        const auto known = plan.bindings.find(address);
        if (known == plan.bindings.end() || known->second.pinned) {
            continue;
        }
        Binding& binding = known->second;
        const PciDevice* device = world.host.find(address);
        binding.release_pending = !is_needed(world, address);
        if (!binding.release_pending) {
            continue;
        }
        const bool is_same = device != nullptr && binding.device == *device;
        if (is_same && (device->on_vfio() || (!device->driver && binding.host_driver))) {
            if (const Findings found = check_releasable(world, *device); !found.empty()) {
                std::copy_if(found.begin(), found.end(), std::back_inserter(obstacles),
                             [&](const Finding& one) { return !has(obstacles, one); });
                continue;
            }
            plan.steps.push_back(
                {Action::release, address,
                 fmt::format("give {} back to {}", device->label(), binding.host_driver.value_or("the host"))});
        }
        const bool restores = is_same && binding.persistence;
        if (!world.is_root && (restores || plan.boot_rules.contains(address))) {
            obstacles.push_back(
                {codes::needs_root,
                 fmt::format("only root can {} of {}",
                             restores ? "restore the persistence mode" : "remove the boot rule", address.str()),
                 "", "run the command as root"});
            continue;
        }
        if (restores) {
            plan.steps.push_back(
                {Action::persistence_on, address, "turn persistence mode back on for " + device->label()});
        }
        plan.bindings.erase(known);
    }
    return obstacles;
}

Findings as_pending(Findings obstacles) {
    for (Finding& finding : obstacles) {
        finding = as_warning({codes::release_pending, "a card stays on VFIO for now", finding.summary(),
                              "'gpuvm recover', or any changing command, gives it back once it is free"});
    }
    return obstacles;
}

Findings check_unused_on_vfio(const World& world, const PciDevice& device) {
    const std::vector<PciAddress> group = world.host.group_of(device.address);
    const bool in_guest = std::any_of(group.begin(), group.end(),
                                      [&](PciAddress one) { return is_claimed(world, one, Obstacle::live_claim); });
    if (in_guest || !device.pci_class.is_display()) {
        return {};
    }
    Findings findings = check_holders(device);
    for (Finding& finding : findings) {
        finding.severity = finding.code == codes::holders_unknown ? Severity::warning : finding.severity;
    }
    return findings;
}

bool lacks_boot_rule(const World& world, const PciDevice& device) {
    return (world.bindings.contains(device.address) || device.condition.overridden) && !has_rule(world, device);
}

Finding no_boot_rule(const PciDevice& device) {
    return as_warning({codes::not_persistent, device.label() + " will not be on VFIO after a reboot",
                       "it has no boot rule", "repeat its 'attach' or 'bind' as root"});
}

} // namespace gpuvm
