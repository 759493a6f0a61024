#include "gpuvm/plan/checks/devices.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {

Finding unchecked(const std::string& what) {
    return as_warning({codes::unchecked, "could not check " + what, "",
                       "run the command, or 'gpuvm dump-host', as root on the host itself"});
}

Findings check_holders(const PciDevice& device) {
    if (!device.usage.holders) {
        return {{codes::holders_unknown, "could not tell whether " + device.label() + " is in use",
                 "not every process could be inspected",
                 "run the command, or 'gpuvm dump-host', as root on the host itself"}};
    }
    std::vector<Holder> holders = *device.usage.holders;
    if (device.usage.persistence == Persistence::on) {
        std::erase_if(holders, [](const Holder& holder) { return holder.is_persistence_daemon(); });
    }
    if (holders.empty()) {
        return {};
    }
    const bool is_gpu = device.pci_class.is_display();
    return {{is_gpu ? codes::gpu_busy : codes::device_in_use, device.label() + " is in use on the host",
             "held by: " + describe(holders),
             is_gpu ? "stop these processes, or pass --wait 60s" : "stop these processes, and run the command again"}};
}

Findings check_unheld(const PciDevice& device) {
    Findings findings = check_holders(device);
    if (device.usage.modeset) {
        findings.push_back({codes::gpu_modeset, device.label() + " is held by nvidia-drm",
                            "with modesetting on, the kernel keeps the card open, and an unbind would hang",
                            fmt::format("run 'gpuvm bind --next-boot {}' and reboot, or boot with nvidia-drm.modeset=0",
                                        device.address.str())});
    }
    if (device.driver == "nvidia" && device.usage.persistence == Persistence::unknown) {
        findings.push_back({codes::gpu_busy, device.label() + " may be in persistence mode",
                            "nvidia-smi did not say, and with that mode on an unbind would hang",
                            fmt::format("make 'nvidia-smi -i {}' work", device.address.str())});
    }
    return findings;
}

Findings check_dispensable(const PciDevice& device) {
    Findings findings;
    const Usage& usage = device.usage;
    if (!usage.services.empty()) {
        findings.push_back({codes::device_in_use, device.label() + " serves the host", join(usage.services),
                            "take it out of service first, or leave it with the host"});
    }
    if (usage.display) {
        findings.push_back(
            {codes::boot_display, device.label() + " drives the host's display", *usage.display,
             "make another card the primary display, or pass --force boot-display and lose the console"});
    }
    return findings;
}

Findings check_idle(const PciDevice& device) {
    Findings findings = check_unheld(device);
    append(findings, check_dispensable(device));
    return findings;
}

bool stands_in_way(const Claim& claim, Obstacle obstacle) {
    return claim.live || obstacle == Obstacle::any_claim ||
           (obstacle == Obstacle::vfio_claim && !claim.binds_on_start());
}

Findings check_claims(const World& world, const std::vector<PciAddress>& functions, const std::string& own_uuid,
                      Obstacle obstacle, const std::string& fix) {
    Findings findings;
    std::set<std::pair<PciAddress, std::string>> reported;
    for (const PciAddress address : functions) {
        std::vector<Claim> claims = world.claims_on(address);
        std::stable_partition(claims.begin(), claims.end(), [](const Claim& claim) { return claim.live; });
        for (const Claim& claim : claims) {
            if (claim.uuid != own_uuid && stands_in_way(claim, obstacle) &&
                reported.insert({address.with_function(0), claim.uuid}).second) {
                findings.push_back(
                    {codes::gpu_taken,
                     fmt::format("{} belongs to domain '{}'", world.host.at(address).label(), claim.domain),
                     claim.live ? "that domain is running with it" : "that domain's definition names it", fix});
            }
        }
    }
    return findings;
}

Findings check_quarantine(const World& world, const std::vector<PciAddress>& functions) {
    Findings findings;
    for (const PciAddress address : functions) {
        const PciDevice& device = world.host.at(address);
        if (const Quarantine* quarantine = record_of(world.quarantines, device)) {
            findings.push_back(
                {codes::quarantined, device.label() + " is in quarantine",
                 fmt::format("since {}: {}", format_time(quarantine->since), quarantine->reason),
                 fmt::format("run 'gpuvm quarantine clear {}', or test it with --force quarantined", address.str())});
        }
    }
    return findings;
}

Findings check_unmoved(const Host& host, const PciIdentity& recorded, const std::string& undo) {
    const PciDevice* device = host.find(recorded.address);
    if (device != nullptr && recorded == *device) {
        return {};
    }
    std::vector<PciAddress> candidates = host.endpoints();
    std::erase_if(candidates, [&](PciAddress other) { return host.at(other).id != recorded.id; });
    return {{codes::device_moved,
             device != nullptr ? device->label() + " is not the device that gpuvm recorded there"
                               : "the host has no device at " + recorded.address.str(),
             fmt::format("that was a {}, and the host has {}", recorded.id.str(),
                         candidates.empty() ? "none now" : "one at " + join(candidates)),
             fmt::format("run '{}', then name the right card", undo)}};
}

std::string detach_command_for(const std::string& domain, PciAddress address) {
    return fmt::format("gpuvm detach {} {}", shell_quote(domain), address.str());
}

Findings check_editable(const DomainState& domain) {
    const std::string name = shell_quote(domain.name);
    if (!domain.persistent) {
        return {{codes::domain_transient, fmt::format("domain '{}' is transient", domain.name),
                 "it has no stored definition to change",
                 "store one with 'virsh define', or pass its XML through 'gpuvm render' before creating it"}};
    }
    if (domain.managed_save) {
        return {
            {codes::managed_save, fmt::format("domain '{}' has a saved state", domain.name),
             "its next start would restore the old hardware",
             fmt::format("start it and shut it down, or discard the state with 'virsh managedsave-remove {}'", name)}};
    }
    return {};
}

std::vector<Code> forceable_codes() {
    return {codes::address_width,          codes::boot_display, codes::memory_short,   codes::mmio_window,
            codes::no_interrupt_remapping, codes::quarantined,  codes::reserved_region};
}

void apply_force(Findings& findings, const std::vector<Code>& forced) {
    for (Finding& finding : findings) {
        if (has(forced, finding.code)) {
            finding.severity = Severity::warning;
            finding.fix = "none needed: --force overrides it";
        }
    }
}

} // namespace gpuvm
