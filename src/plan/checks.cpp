#include "gpuvm/plan/checks.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

Finding iommu_off(const Host& host, const PciDevice& device) {
    Finding finding{codes::iommu_off, device.label() + " is not behind an IOMMU", "", ""};
    const auto& arguments = host.kernel_arguments;
    const auto disabling = std::find_if(arguments.begin(), arguments.end(),
                                        [](const std::string& argument) { return argument.ends_with("iommu=off"); });
    if (!host.iommu_table) {
        finding.cause = "the firmware offers none";
        finding.fix = "turn on VT-d (Intel), AMD-Vi or IOMMU (AMD), or the SMMU (Arm) in the firmware's setup";
    } else if (disabling != arguments.end()) {
        finding.cause = "the kernel's command line has " + *disabling;
        finding.fix = host.iommu_table == "DMAR" ? fmt::format("replace {} with intel_iommu=on, and reboot", *disabling)
                                                 : fmt::format("remove {}, and reboot", *disabling);
    } else {
        finding.cause =
            fmt::format("the firmware offers one (its {} table), and the kernel does not use it", *host.iommu_table);
        finding.fix = host.iommu_table == "DMAR" ? "add intel_iommu=on to the kernel's command line, and reboot"
                                                 : "see 'dmesg | grep -i -e iommu -e AMD-Vi -e smmu' for the reason";
    }
    return finding;
}

Finding group_shared(const Host& host, const PciDevice& device, const std::vector<PciAddress>& strangers) {
    std::vector<std::string> labels;
    std::vector<std::string> additions;
    for (const PciAddress address : strangers) {
        const PciDevice& stranger = host.at(address);
        labels.push_back(stranger.label() + (stranger.driver ? " on " + *stranger.driver : ""));
        if (const auto card = host.card_with(address); !card || card->gpu == address) {
            additions.push_back((card ? "" : "--with ") + address.str());
        }
    }
    return {codes::group_shared,
            fmt::format("{} shares IOMMU group {}", device.label(), device.iommu_group.value_or(0)),
            "a group moves as a whole, and it also holds " + join(labels),
            additions.empty()
                ? "name that card as well, or move one to another slot"
                : fmt::format("add '{}' to the command, or move the card to another slot", join(additions, " "))};
}

} // namespace

void append(Findings& findings, const Findings& more) {
    findings.insert(findings.end(), more.begin(), more.end());
}

Findings check_isolation(const Host& host, const std::vector<PciAddress>& moving,
                         const std::vector<PciAddress>& present) {
    Findings findings;
    std::set<std::optional<int>> seen;
    for (const PciAddress address : moving) {
        const PciDevice& device = host.at(address);
        if (!seen.insert(device.iommu_group).second) {
            continue;
        }
        std::vector<PciAddress> strangers = host.group_of(address);
        std::erase_if(strangers, [&](PciAddress other) { return has(moving, other) || has(present, other); });
        if (!device.iommu_group) {
            findings.push_back(iommu_off(host, device));
        } else if (!strangers.empty()) {
            findings.push_back(group_shared(host, device, strangers));
        }
    }
    return findings;
}

Findings check_holders(const PciDevice& device) {
    if (!device.usage.holders) {
        return {{codes::holders_unknown, "could not tell whether " + device.label() + " is in use",
                 "not every process could be inspected",
                 "run the command, or 'gpuvm dump-host', as root on the host itself"}};
    }
    std::vector<Holder> holders = *device.usage.holders;
    if (device.usage.persistence == Persistence::on) {
        // The kernel cuts a process name at 15 characters.
        std::erase_if(holders, [](const Holder& holder) { return holder.name == "nvidia-persiste"; });
    }
    if (holders.empty()) {
        return {};
    }
    return {{device.pci_class.is_display() ? codes::gpu_busy : codes::device_in_use,
             device.label() + " is in use on the host", "held by: " + describe(holders),
             "stop these processes, and run the command again"}};
}

Findings check_idle(const PciDevice& device) {
    Findings findings = check_holders(device);
    const Usage& usage = device.usage;
    if (!usage.services.empty()) {
        findings.push_back({codes::device_in_use, device.label() + " serves the host", join(usage.services),
                            "take it out of service first, or leave it with the host"});
    }
    if (usage.modeset) {
        findings.push_back({codes::gpu_modeset, device.label() + " is held by nvidia-drm",
                            "with modesetting on, the kernel keeps the card open, and an unbind would hang",
                            "boot with nvidia-drm.modeset=0, or unload nvidia_drm with 'modprobe -r nvidia_drm'"});
    }
    if (usage.display) {
        findings.push_back(
            {codes::boot_display, device.label() + " drives the host's display", *usage.display,
             "make another card the primary display, or pass --force boot-display and lose the console"});
    }
    if (device.driver == "nvidia" && usage.persistence == Persistence::unknown) {
        findings.push_back({codes::gpu_busy, device.label() + " may be in persistence mode",
                            "nvidia-smi did not say, and with that mode on an unbind would hang",
                            fmt::format("make 'nvidia-smi -i {}' work", device.address.str())});
    }
    return findings;
}

Findings check_claims(const World& world, const std::vector<PciAddress>& functions, const std::string& own_uuid,
                      Obstacle obstacle, const std::string& fix) {
    Findings findings;
    std::set<std::pair<PciAddress, std::string>> reported;
    for (const PciAddress address : functions) {
        std::vector<Claim> claims = world.claims_on(address);
        std::stable_partition(claims.begin(), claims.end(), [](const Claim& claim) { return claim.live; });
        for (const Claim& claim : claims) {
            if (claim.uuid != own_uuid && (claim.live || obstacle == Obstacle::any_claim) &&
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
    return {codes::boot_display};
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
