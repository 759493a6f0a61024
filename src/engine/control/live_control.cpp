#include "engine/control/live_control.hpp"

#include "engine/control/hook.hpp"
#include "gpuvm/base/error.hpp"
#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/host/modules.hpp"
#include "gpuvm/host/persistence.hpp"
#include "gpuvm/host/read.hpp"
#include "gpuvm/virt/daemon.hpp"

#include <fcntl.h>
#include <fmt/core.h>

namespace gpuvm {

std::optional<std::string> current_driver(PciAddress address) {
    return sysfs::link_name(device_folder(address) / "driver");
}

void set_persistence_mode(PciAddress gpu, bool on) {
    const ProgramResult change = nvidia_smi(gpu, "-pm", on ? "1" : "0");
    if (change.status != 0) {
        throw Error(codes::bind_failed,
                    fmt::format("could not turn persistence mode {} for {}", on ? "on" : "off", gpu.str()),
                    change.status ? std::string(last_line(change.output + change.errors)) : "nvidia-smi did not answer",
                    fmt::format("try it by hand; run: nvidia-smi -i {} -pm {}", gpu.str(), on ? 1 : 0));
    }
}

std::optional<std::string> LiveHost::driver(PciAddress address) const {
    return current_driver(address);
}

std::string LiveHost::vfio_driver(PciAddress address) const {
    const auto bound = current_driver(address);
    return bound && sysfs::is_vfio_driver(*bound) ? *bound : find_vfio_driver(address);
}

Usage LiveHost::usage(const PciDevice& device) {
    PciDevice copy = device;
    usage_.read(copy);
    return *copy.usage;
}

std::optional<std::vector<Holder>> LiveHost::holders(const PciDevice& device) {
    return usage_.holders(device);
}

Persistence LiveHost::persistence(PciAddress gpu) const {
    return read_persistence(gpu);
}

void LiveHost::load_modules(PciAddress address) {
    if (const auto alias = sysfs::text(device_folder(address) / "modalias")) {
        (void)run_program({{"/sbin/modprobe", "--use-blacklist", "--", *alias}}, std::chrono::minutes(1));
    }
}

void LiveHost::clear_stray_override(PciAddress address) {
    const Path path = device_folder(address) / "driver_override";
    if (!sysfs::is_vfio_driver(current_driver(address).value_or("")) &&
        sysfs::is_vfio_driver(sysfs::text(path).value_or(""))) {
        if (const Fd file = Fd::open(path, O_WRONLY); !file || !write_all(file.get(), "\n")) {
            throw errno_error("clear " + path.string());
        }
    }
}

void LiveHost::set_persistence(PciAddress gpu, bool on) {
    set_persistence_mode(gpu, on);
}

void LiveHost::reload_hooks() {
    if (connection_.is_to_system_daemon()) {
        virt::reload_daemon();
    }
}

bool LiveHost::is_hook_confined() const {
    return connection_.is_to_system_daemon() && virt::is_daemon_confined() && !is_in_system_folder();
}

} // namespace gpuvm
