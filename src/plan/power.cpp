#include "gpuvm/plan/power.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/plan/doctor.hpp"
#include "gpuvm/plan/planners.hpp"
#include "gpuvm/plan/share.hpp"
#include "plan/checks/domain_devices.hpp"
#include "plan/checks/host_readiness.hpp"
#include "plan/checks/ownership.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns what `doctor DOMAIN` finds, as far as it matters for a start that happens now.
Findings diagnose_for_start(const World& world, const DomainState& domain) {
    Findings findings = diagnose(world, {.domain = domain, .selection = {}});
    const Findings about_edits = as_warnings(check_editable(domain));
    std::erase_if(findings, [&](const Finding& finding) { return has(about_edits, finding); });
    for (Finding& finding : findings) {
        if (finding.code == codes::not_persistent) {
            finding.severity = Severity::warning;
        }
    }
    return findings;
}

/// Returns the devices that the hook checks as root when the guest starts.
std::vector<PciAddress> devices_checked_by_hook(const Definition& definition) {
    std::vector<PciAddress> devices;
    for (const auto& [address, owned] : read_ownership(definition).devices) {
        if (owned.guard) {
            devices.push_back(address);
        }
    }
    return devices;
}

} // namespace

Plan plan_start(const World& world, const DomainState& domain) {
    Plan plan = empty_plan(world);
    const Definition definition(domain.stored_xml);
    plan.findings = check_share_for_start(world, domain);
    append(plan.findings, check_not_shared(world.host, *world.claims, definition.host_addresses()));
    append(plan.findings, check_host_can_start(world.host, definition, {StartTime::now, world.is_session}));
    append_new(plan.findings, check_other_managed_devices(world.host, definition, devices_checked_by_hook(definition),
                                                          *world.hook_installed));
    // A domain without host devices starts also on a host that has no IOMMU.
    const bool has_devices =
        !functions_to_diagnose(world, {.domain = domain, .selection = {}}).empty() || !definition.hostdevs().empty();
    for (const Finding& finding : has_devices ? diagnose_for_start(world, domain) : Findings()) {
        if (std::ranges::count(plan.findings, finding.message, &Finding::message) == 0) {
            plan.findings.push_back(finding);
        }
    }
    for (const PciAddress address : definition.host_addresses()) {
        if (const PciDevice* device = world.host.find(address); device != nullptr && device->pci_class.is_display()) {
            plan.gpus.push_back(address);
        }
    }
    if (const auto share = read_share(definition)) {
        std::ranges::copy(share->local_gpus(), std::back_inserter(plan.gpus));
    }
    plan.steps.emplace_back(step::Start{domain.name});
    return plan;
}

Plan plan_release_after_stop(World world, const std::string& uuid, const std::vector<PciAddress>& functions) {
    for (const PciAddress address : functions) {
        const auto is_in_guest = [&](const Claim& claim) { return claim.live && claim.uuid == uuid; };
        if (world.host.find(address) != nullptr && std::ranges::any_of(world.claims->on(address), is_in_guest)) {
            world.host.devices.at(address).usage->holders.emplace();
        }
    }
    world.claims->remove_if([&](const Claim& claim) { return claim.live && claim.uuid == uuid; });
    return plan_recover(world, functions);
}

} // namespace gpuvm
