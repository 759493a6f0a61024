#include "plan/checks/fitness.hpp"

#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// What was found, and what could not be looked at.
struct GuestFacts {
    Findings findings;
    std::vector<std::string> unknown = {};
};

std::optional<std::string> kernel_argument(const Host& host, std::string_view start) {
    const auto& arguments = host.kernel_arguments;
    const auto found = std::find_if(arguments.begin(), arguments.end(),
                                    [&](const std::string& argument) { return argument.starts_with(start); });
    return found != arguments.end() ? std::optional(*found) : std::nullopt;
}

void survey_interrupts(const Host& host, GuestFacts& survey) {
    const bool has_iommu = std::any_of(host.devices.begin(), host.devices.end(),
                                       [](const auto& entry) { return entry.second.iommu_group.has_value(); });
    if (host.architecture != "x86_64" || !has_iommu || host.platform.unsafe_interrupts) {
        return;
    }
    if (!host.platform.interrupt_remapping) {
        survey.unknown.emplace_back("interrupt remapping");
    } else if (!*host.platform.interrupt_remapping) {
        auto disabling = kernel_argument(host, "intremap=off");
        disabling = disabling ? disabling : kernel_argument(host, "nointremap");
        survey.findings.push_back(
            {codes::no_interrupt_remapping, "the host does not remap interrupts",
             "a card can be bound, but VFIO would refuse to start its guest",
             disabling ? fmt::format("remove {} from the kernel's command line, and reboot", *disabling)
                       : "turn on interrupt remapping and x2APIC in the firmware's setup; for guests that you trust, "
                         "boot with vfio_iommu_type1.allow_unsafe_interrupts=1 instead"});
    }
}

void survey_platform(const Host& host, GuestFacts& survey) {
    survey_interrupts(host, survey);
    if (const auto argument = kernel_argument(host, "pcie_acs_override")) {
        survey.findings.push_back(
            as_warning({codes::acs_override, "the IOMMU groups may promise isolation that the hardware lacks",
                        "the kernel's command line has " + *argument,
                        "give cards only to guests that you trust, or remove it and choose other slots"}));
    }
    if (!host.platform.hook_calls) {
        survey.unknown.emplace_back("libvirt's hooks");
    } else if (!host.platform.hook_calls->empty()) {
        survey.findings.push_back(as_warning({codes::hook_calls_libvirt, "a libvirt hook calls libvirt",
                                              "that can deadlock a start; see " + join(*host.platform.hook_calls),
                                              "take the call out of the hook; 'attach --bind on-start' needs none"}));
    }
}

/// Without a reset of its own, a device can still be reset with its bus, if the guest has everything on that bus.
Findings check_reset(const Host& host, const PciDevice& device, const std::vector<PciAddress>& together) {
    std::vector<PciAddress> others;
    const PciAddress bus{device.address.domain, device.address.bus};
    for (auto entry = host.devices.lower_bound(bus);
         entry != host.devices.end() && entry->first.domain == bus.domain && entry->first.bus == bus.bus; ++entry) {
        if (!has(together, entry->first)) {
            others.push_back(entry->first);
        }
    }
    if (device.condition.behind_bridge && others.empty()) {
        return {};
    }
    return {as_warning({codes::no_reset, device.label() + " cannot be reset, so a guest's second boot may hang",
                        "the kernel has no reset method for it, and " + (device.condition.behind_bridge
                                                                             ? "it shares its bus with " + join(others)
                                                                             : std::string("it is on a root bus")),
                        "move the card to a slot of its own, or reboot the host between guests"})};
}

Findings check_no_children(const PciDevice& device) {
    const Condition& condition = device.condition;
    if (condition.virtual_functions > 0) {
        return {{codes::vfs_enabled, device.label() + " has virtual functions",
                 fmt::format("its driver would take all {} along, from whoever uses them", condition.virtual_functions),
                 fmt::format("stop their guests, and write 0 to /sys/bus/pci/devices/{}/sriov_numvfs",
                             device.address.str())}};
    }
    if (!condition.mediated_devices.empty()) {
        return {{codes::vfs_enabled, device.label() + " has mediated devices",
                 "they are " + join(condition.mediated_devices),
                 "stop their guests, and remove each with 'mdevctl stop --uuid UUID'"}};
    }
    return {};
}

void survey_device(const Host& host, const PciDevice& device, const std::vector<PciAddress>& together,
                   GuestFacts& survey) {
    const Condition& condition = device.condition;
    if (!condition.answers) {
        survey.unknown.push_back("whether " + device.address.str() + " answers");
    } else if (!*condition.answers) {
        survey.findings.push_back({codes::gpu_dead, device.label() + " does not answer",
                                   "its configuration space reads as all ones: it did not wake, or did not reset",
                                   "power the host off and on; if it happens again, reseat or replace the card"});
    }
    append(survey.findings, check_no_children(device));
    if (!device.pci_class.is_display()) {
        return;
    }
    if (!condition.resettable) {
        survey.unknown.push_back("whether " + device.address.str() + " can be reset");
    } else if (!*condition.resettable) {
        append(survey.findings, check_reset(host, device, together));
    }
}

void survey_group(const PciDevice& device, GuestFacts& survey) {
    const auto& regions = device.condition.reserved_regions;
    if (!regions) {
        survey.unknown.push_back("the reserved memory of " + device.address.str());
    } else if (!regions->empty()) {
        survey.findings.push_back(
            {codes::reserved_region, "the firmware reserves memory for " + device.label(),
             fmt::format("its group must keep {} mapped, so the kernel would give it to no guest", join(*regions)),
             "update the firmware, or turn off its shared memory or monitoring feature for that slot"});
    }
}

} // namespace

Findings check_fitness(const Host& host, const std::vector<PciAddress>& moving,
                       const std::vector<PciAddress>& present) {
    GuestFacts survey{check_isolation(host, moving, present)};
    survey_platform(host, survey);
    std::vector<PciAddress> together = present;
    together.insert(together.end(), moving.begin(), moving.end());
    std::set<int> groups;
    for (const PciAddress address : moving) {
        const PciDevice& device = host.at(address);
        survey_device(host, device, together, survey);
        if (device.iommu_group && groups.insert(*device.iommu_group).second) {
            survey_group(device, survey);
        }
    }
    if (!survey.unknown.empty()) {
        survey.findings.push_back(unchecked(join(survey.unknown)));
    }
    return survey.findings;
}

} // namespace gpuvm
