#include "gpuvm/plan/checks/device_use.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm {

Findings check_holders(const PciDevice& device) {
    if (!device.usage->holders) {
        return {{codes::holders_unknown, "could not tell whether " + device.label() + " is in use",
                 "gpuvm could not inspect every process",
                 "run the command as root on the host itself; a host dump must also be made by root"}};
    }
    std::vector<Holder> holders = *device.usage->holders;
    if (device.usage->persistence == Persistence::on) {
        std::erase_if(holders, [](const Holder& holder) { return holder.is_persistence_daemon(); });
    }
    if (holders.empty()) {
        return {};
    }
    const bool is_gpu = device.pci_class.is_display();
    return {{is_gpu ? codes::gpu_busy : codes::device_in_use, device.label() + " is in use on the host",
             "held by: " + describe(holders),
             is_gpu ? "stop these processes, or wait until they end; --wait DURATION lets gpuvm wait for them"
                    : "stop these processes, and run the command again"}};
}

Findings check_not_held(const PciDevice& device) {
    Findings findings = check_holders(device);
    const std::string address = device.address.str();
    if (device.usage->modeset) {
        findings.push_back({codes::gpu_modeset, device.label() + " is held by nvidia-drm",
                            "with modesetting on, the kernel keeps the card open, and an unbind would hang",
                            "boot the host with nvidia-drm.modeset=0, or give the card to VFIO from the next boot on; "
                            "for that, run this and then reboot: " +
                                gpuvm_command({"bind", "--next-boot", address})});
    }
    if (device.driver == "nvidia" && device.usage->persistence == Persistence::unknown) {
        findings.push_back({codes::gpu_busy, device.label() + " may be in persistence mode",
                            "nvidia-smi did not report the mode, and an unbind would hang if it is on",
                            "install or repair nvidia-smi, until this command works: nvidia-smi -i " + address});
    }
    return findings;
}

Findings check_host_can_spare(const PciDevice& device) {
    Findings findings;
    const Usage& usage = *device.usage;
    if (!usage.services.empty()) {
        findings.push_back({codes::device_in_use, "the host depends on " + device.label(), join(usage.services),
                            "unmount its disks and take its network interfaces down, or leave the device to the host"});
    }
    if (usage.display) {
        findings.push_back({codes::boot_display, device.label() + " drives the host's display", *usage.display,
                            "make another card the primary display, or pass --force boot-display and accept that the "
                            "host loses its console"});
    }
    return findings;
}

Findings check_can_leave_driver(const PciDevice& device) {
    Findings findings = check_not_held(device);
    append(findings, check_host_can_spare(device));
    return findings;
}

} // namespace gpuvm
