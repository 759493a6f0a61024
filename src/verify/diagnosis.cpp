#include "gpuvm/verify/diagnosis.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

using protocol::FaultKind;

// CUresult values.
constexpr int out_of_memory = 2;
constexpr int stub_library = 34;
constexpr int device_unavailable = 46;
constexpr int no_device = 100;
constexpr int jit_missing = 221;
constexpr int system_not_ready = 802;
constexpr int driver_mismatch = 803;
constexpr int compatibility_unsupported = 804;

constexpr const char* install_driver = "install NVIDIA's driver there (Debian: nvidia-driver and libcuda1; Ubuntu: "
                                       "'ubuntu-drivers install --gpgpu'), and reboot";
constexpr const char* give_gpu = "give the machine an NVIDIA GPU; for a domain, with 'gpuvm attach'";

Finding cuda_error(const std::string& what, const protocol::Fault& fault) {
    Finding finding{codes::cuda_error, what + " failed", fault.message,
                    "look for NVRM and Xid lines in that machine's dmesg"};
    switch (fault.cuda_result) {
    case stub_library:
        return {codes::driver_missing, "libcuda.so.1 is the CUDA toolkit's stub", fault.message,
                "take the toolkit's stubs folder off the library path, and install NVIDIA's driver"};
    case jit_missing:
        return {codes::driver_missing, "the driver's PTX compiler is missing", fault.message,
                "install libnvidia-ptxjitcompiler.so.1 from the same driver release"};
    case system_not_ready:
        return {codes::fabric_not_ready, "the NVLink fabric is not ready", fault.message,
                "start nvidia-fabricmanager in the driver's own version; it needs the board's NVSwitches"};
    case driver_mismatch:
    case compatibility_unsupported:
        return {codes::driver_mismatch, "libcuda.so.1 does not match the kernel module", fault.message,
                "reboot after a driver upgrade, and take any cuda-compat folder off the library path"};
    case out_of_memory:
    case device_unavailable:
        finding.fix = "stop the other processes that use the GPU";
        return finding;
    default:
        return finding;
    }
}

} // namespace

Finding unassigned_bar(PciAddress gpu, const Bar& bar) {
    return {codes::bar_unassigned, fmt::format("BAR {} of {} has no address in the guest", bar.index, gpu.str()),
            fmt::format("the firmware found no room for its {}", format_bytes(bar.size)),
            "repeat 'gpuvm attach' on the host, and restart the guest; an OVMF before 202211 also needs "
            "opt/ovmf/X-PciMmio64Mb"};
}

Finding diagnose_unseen(const protocol::System& system, const protocol::GuestDevice& gpu) {
    const std::string address = gpu.identity.address.str();
    const auto bar = std::find_if(gpu.bars.begin(), gpu.bars.end(), [](const Bar& one) { return !one.assigned; });
    if (bar != gpu.bars.end()) {
        return unassigned_bar(gpu.identity.address, *bar);
    }
    if (gpu.driver == "nouveau" || lower(gpu.driver.value_or("")).starts_with("nova")) {
        return {codes::nouveau, fmt::format("{} is on {}", address, gpu.driver.value_or("")), "that driver has no CUDA",
                "install NVIDIA's driver, blacklist this one, rebuild the initramfs, and reboot"};
    }
    if (gpu.driver && sysfs::is_vfio_driver(*gpu.driver)) {
        return {codes::gpu_missing, "CUDA does not see " + address, "it is on VFIO there",
                "verify the guest that has it, or give it back with 'gpuvm unbind'"};
    }
    if (gpu.driver != "nvidia") {
        return {codes::driver_missing, address + " is not on NVIDIA's driver",
                system.module_version
                    ? fmt::format("module {} is loaded, and did not take this GPU", *system.module_version)
                    : "the nvidia kernel module is not loaded",
                system.module_version ? "see dmesg there; the GPU may need another driver branch" : install_driver};
    }
    if (system.visible_devices) {
        return {codes::gpu_missing, "CUDA does not see " + address,
                fmt::format("CUDA_VISIBLE_DEVICES is '{}'", *system.visible_devices), "unset that variable"};
    }
    return {codes::gpu_missing, "CUDA does not see " + address, "it is on the PCI bus, and on NVIDIA's driver",
            "look for NVRM lines in dmesg there, and in nvidia-smi for MIG mode with no instance"};
}

Finding diagnose_no_cuda(const protocol::System& system, const std::optional<protocol::Fault>& fault) {
    const auto gpu = std::find_if(system.pci.begin(), system.pci.end(),
                                  [](const protocol::GuestDevice& one) { return one.identity.is_nvidia_gpu(); });
    const bool has_gpu = gpu != system.pci.end();
    if (fault && fault->kind == FaultKind::no_library) {
        if (Finding deeper = has_gpu ? diagnose_unseen(system, *gpu) : Finding{}; deeper.code == codes::nouveau) {
            return deeper;
        }
        return {codes::driver_missing, "NVIDIA's driver is not installed",
                fault->message + (has_gpu ? "" : "; there is no NVIDIA GPU on the PCI bus either"),
                has_gpu ? install_driver : fmt::format("{}; then {}", give_gpu, install_driver)};
    }
    if (fault && fault->cuda_result != no_device) {
        // Without the kernel module, drivers give one of several errors.
        const Finding finding = diagnose_fault("starting CUDA", *fault);
        return finding.code == codes::cuda_error && has_gpu && gpu->driver != "nvidia" ? diagnose_unseen(system, *gpu)
                                                                                       : finding;
    }
    if (has_gpu) {
        return diagnose_unseen(system, *gpu);
    }
    return {codes::gpu_missing, "CUDA finds no GPU", "there is no NVIDIA GPU on the PCI bus", give_gpu};
}

Finding diagnose_fault(const std::string& what, const protocol::Fault& fault) {
    switch (fault.kind) {
    case FaultKind::no_library:
        return {codes::driver_missing, what + " could not use the driver", fault.message, install_driver};
    case FaultKind::wrong_result:
        return {codes::wrong_result, what + " gave a wrong result", fault.message,
                "take the card out of service, and see 'nvidia-smi -q -d ECC' and the Xid lines in dmesg"};
    case FaultKind::p2p_corrupt:
        return {codes::p2p_corrupt, what + " lost or changed data", fault.message,
                "check ACS and the IOMMU on the host; until then keep peer access off (NCCL_P2P_DISABLE=1)"};
    case FaultKind::crashed:
        return {codes::worker_crashed, what + " crashed", fault.message,
                "see that machine's dmesg, and reinstall the driver"};
    case FaultKind::timed_out:
        return {codes::check_timeout, what + " hung", fault.message,
                "look for Xid lines in that machine's dmesg; on a slow guest, raise --check-timeout"};
    case FaultKind::cuda_error:
        break;
    }
    return cuda_error(what, fault);
}

} // namespace gpuvm
