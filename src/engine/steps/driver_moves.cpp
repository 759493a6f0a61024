#include "engine/steps/driver_moves.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/persistence.hpp"
#include "gpuvm/host/read.hpp"
#include "gpuvm/plan/checks/devices.hpp"

#include <fcntl.h>
#include <fmt/core.h>

namespace gpuvm {
namespace {

/// As udev does at boot. A failure shows in the driver that the device then has.
void load_modules_for(PciAddress address) {
    if (const auto alias = sysfs::text(device_folder(address) / "modalias")) {
        (void)run_program({{"/sbin/modprobe", "--use-blacklist", "--", *alias}}, std::chrono::minutes(1));
    }
}

} // namespace

void require_no_holders(UsageReader& usage, PciDevice device) {
    device.usage = {.holders = usage.holders(device)};
    refuse_on_errors(check_holders(device));
}

void clear_stray_override(PciAddress address) {
    const Path path = device_folder(address) / "driver_override";
    if (!sysfs::is_vfio_driver(current_driver(address).value_or("")) &&
        sysfs::is_vfio_driver(sysfs::text(path).value_or(""))) {
        if (const Fd file = Fd::open(path, O_WRONLY); !file || !write_all(file.get(), "\n")) {
            throw errno_error("clear " + path.string());
        }
    }
}

void set_persistence(PciAddress gpu, bool on) {
    const Completed change = nvidia_smi(gpu, "-pm", on ? "1" : "0");
    if (change.status != 0) {
        throw Error(codes::bind_failed,
                    fmt::format("could not turn persistence mode {} for {}", on ? "on" : "off", gpu.str()),
                    change.status ? std::string(last_line(change.output + change.errors)) : "nvidia-smi did not answer",
                    fmt::format("try 'nvidia-smi -i {} -pm {}' by hand", gpu.str(), on ? 1 : 0));
    }
}

Findings restore_persistence(PciAddress gpu) {
    try {
        set_persistence(gpu, true);
        return {};
    } catch (const Error& error) {
        Finding finding = as_warning(error.finding());
        finding.code = codes::driver_not_back;
        return {finding};
    }
}

std::optional<std::string> current_driver(PciAddress address) {
    return sysfs::link_name(device_folder(address) / "driver");
}

void move_to_vfio(const virt::Connection& connection, UsageReader& usage, PciDevice device) {
    device.driver = current_driver(device.address);
    if (device.on_vfio()) {
        return;
    }
    require_no_holders(usage, device);
    connection.move_to_vfio(device.address);
    device.driver = current_driver(device.address);
    if (!device.on_vfio()) {
        throw Error(codes::bind_failed, "could not move " + device.label() + " to VFIO",
                    fmt::format("libvirt reported success, but it is on {}", device.driver.value_or("no driver")),
                    "see dmesg");
    }
}

void move_to_vfio_again(const virt::Connection& connection, UsageReader& usage, PciDevice device) {
    device.driver = current_driver(device.address);
    if (device.on_vfio()) {
        return;
    }
    usage.read(device);
    Findings findings = check_idle(device);
    apply_force(findings, forceable_codes());
    refuse_on_errors(findings);
    if (device.usage.persistence == Persistence::on) {
        set_persistence(device.address, false);
    }
    move_to_vfio(connection, usage, device);
}

std::optional<std::string> move_to_host(const virt::Connection& connection, UsageReader& usage, PciDevice device,
                                        const std::optional<std::string>& expected) {
    device.driver = current_driver(device.address);
    if (device.driver && !device.on_vfio()) {
        clear_stray_override(device.address);
        return device.driver;
    }
    require_no_holders(usage, device);
    connection.return_to_host(device.address);
    device.driver = current_driver(device.address);
    if (device.on_vfio()) {
        throw Error(
            codes::release_failed, "could not give " + device.label() + " back to the host", "VFIO took it again",
            fmt::format("remove {} from vfio-pci's ids= on the kernel's command line or in /etc/modprobe.d, and reboot",
                        device.id.str()));
    }
    // NVIDIA's module refuses to load on a boot that leaves it no card.
    if (!device.driver && expected) {
        load_modules_for(device.address);
        return current_driver(device.address);
    }
    return device.driver;
}

} // namespace gpuvm
