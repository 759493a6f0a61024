#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "plan/checks/fitness.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

const char* firmware_setting(const Host& host) {
    if (host.platform.cpu_vendor == "GenuineIntel") {
        return "turn on VT-d in the firmware's setup, and boot with intel_iommu=on";
    }
    if (host.platform.cpu_vendor == "AuthenticAMD") {
        return "turn on IOMMU or AMD-Vi in the firmware's setup";
    }
    return host.architecture == "aarch64" ? "turn on the SMMU in the firmware's setup"
                                          : "turn on VT-d (Intel) or AMD-Vi (AMD) in the firmware's setup";
}

Finding iommu_off(const Host& host, const PciDevice& device) {
    Finding finding{codes::iommu_off, device.label() + " is not behind an IOMMU", "", ""};
    const auto& arguments = host.kernel_arguments;
    const auto disabling = std::find_if(arguments.begin(), arguments.end(),
                                        [](const std::string& argument) { return argument.ends_with("iommu=off"); });
    if (!host.iommu_table) {
        finding.cause = "the firmware offers none";
        finding.fix = firmware_setting(host);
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

} // namespace gpuvm
