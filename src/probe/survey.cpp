#include "gpuvm/probe/survey.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/probe/gpu.hpp"
#include "gpuvm/probe/nvml.hpp"

namespace gpuvm::probe {

std::optional<std::string> module_version() {
    return sysfs::text("/sys/module/nvidia/version");
}

protocol::System survey_system() {
    protocol::System system;
    const Path folder = sysfs::pci_devices("/sys");
    for (const std::string& name : list_folder(folder)) {
        const Path device = folder / name;
        if (const auto identity = sysfs::identity(device); identity && !identity->pci_class.is_bridge()) {
            system.pci.push_back({*identity, sysfs::link_name(device / "driver"), sysfs::bars(device)});
        }
    }
    system.module_version = module_version();
    if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
        system.visible_devices = visible;
    }
    return system;
}

protocol::Cuda survey_cuda() {
    protocol::Cuda cuda;
    try {
        cu::init(0);
        int count = 0;
        cu::device_count(&count);
        const Nvml nvml;
        for (int ordinal = 0; ordinal < count; ++ordinal) {
            const Device device(static_cast<std::size_t>(ordinal));
            const PciAddress address = device.address();
            cuda.devices.push_back({address, device.name(), nvml.compute_processes(address).value_or(0)});
        }
    } catch (const Failure& failure) {
        cuda = {{}, failure.fault()};
    }
    return cuda;
}

} // namespace gpuvm::probe
