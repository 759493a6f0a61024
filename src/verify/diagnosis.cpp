#include "gpuvm/verify/diagnosis.hpp"

#include "gpuvm/base/sysfs.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/protocol/cuda_results.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

using protocol::FaultKind;
namespace results = cuda_results;

constexpr const char* install_driver = "install NVIDIA's driver there (Debian: nvidia-driver and libcuda1; Ubuntu: "
                                       "'ubuntu-drivers install --gpgpu'), and reboot";
constexpr const char* give_gpu = "give the machine an NVIDIA GPU; for a domain, with 'gpuvm attach'";

Finding mismatch(const Survey& survey, const protocol::Fault& fault) {
    const auto& module = survey.system.modules.version;
    const auto& library = survey.cuda.library_version;
    return {codes::driver_mismatch, "libcuda.so.1 does not match the kernel module",
            fault.message + (module ? "; the module is " + *module : "") +
                (library ? "; the library is " + *library : ""),
            "reboot after a driver upgrade, and take any cuda-compat folder off the library path"};
}

Finding no_fabric(const Survey& survey, const protocol::Fault& fault) {
    const auto& pci = survey.system.pci;
    const auto switches =
        std::count_if(pci.begin(), pci.end(), [](const auto& one) { return one.identity.is_nvswitch(); });
    return {codes::fabric_not_ready, "the NVLink fabric is not ready",
            fmt::format("{}; NVSwitches on that machine's bus: {}", fault.message, switches),
            fmt::format("start nvidia-fabricmanager in the driver's own version{}{}",
                        survey.system.modules.version ? ", " + *survey.system.modules.version : "",
                        switches == 0 ? "; it needs the board's NVSwitches, which come with all of its GPUs" : "")};
}

Finding cuda_error(const Survey& survey, const std::string& what, const protocol::Fault& fault) {
    Finding finding{codes::cuda_error, what + " failed", fault.message,
                    "look for NVRM and Xid lines in that machine's dmesg"};
    switch (fault.cuda_result) {
    case results::stub_library:
        return {codes::driver_missing, "libcuda.so.1 is the CUDA toolkit's stub", fault.message,
                "take the toolkit's stubs folder off the library path, and install NVIDIA's driver"};
    case results::jit_missing:
        return {codes::driver_missing, "the driver's PTX compiler is missing", fault.message,
                "install libnvidia-ptxjitcompiler.so.1 from the same driver release"};
    case results::invalid_ptx: // Drivers said this for PTX that is too new, until there was a code for it.
        return survey.cuda.version < protocol::Version{11, 1} ? driver_too_old(survey, "the kernels", fault.message)
                                                              : finding;
    case results::ptx_too_new:
        return driver_too_old(survey, "the kernels", fault.message);
    case results::system_not_ready:
        return no_fabric(survey, fault);
    case results::driver_mismatch:
    case results::compatibility_unsupported:
        return mismatch(survey, fault);
    case results::ecc_uncorrectable:
        return {codes::ecc_error, what + " met an uncorrectable memory error", fault.message,
                "reset the GPU or restart the guest; if it returns, take the card out of service"};
    case results::out_of_memory:
    case results::device_unavailable:
        finding.fix = "stop the other processes that use the GPU, and see its compute mode in nvidia-smi";
        return finding;
    default:
        return finding;
    }
}

/// CUDA's start needs nvidia_uvm, and nvidia-smi does not.
std::optional<Finding> diagnose_uvm(const Survey& survey, const protocol::Fault& fault) {
    if ((fault.cuda_result != results::not_initialized && fault.cuda_result != results::unknown) ||
        survey.management.gpus.empty()) {
        return std::nullopt;
    }
    const bool loaded = survey.system.modules.uvm_loaded;
    return Finding{codes::uvm_failed, "nvidia-smi would work, but CUDA does not start",
                   fmt::format("{}; nvidia_uvm is {}loaded", fault.message, loaded ? "" : "not "),
                   loaded ? "reload nvidia_uvm there; if that does not help, load it with uvm_disable_hmm=1"
                          : "run 'nvidia-modprobe -u -c 0' there as root, and see dmesg if that fails"};
}

} // namespace

bool Survey::cuda_sees(PciAddress gpu) const {
    return std::any_of(cuda.devices.begin(), cuda.devices.end(),
                       [&](const protocol::CudaDevice& device) { return protocol::same_gpu(device.address, gpu); });
}

Finding no_instance(const std::string& name) {
    return {codes::mig_no_instance, name + " is in MIG mode, and has no instance", "its last user left MIG on",
            "turn it off with 'nvidia-smi -mig 0', or make an instance with 'nvidia-smi mig -cgi PROFILE -C'"};
}

Finding unassigned_bar(const std::string& gpu, const Bar& bar) {
    return {codes::bar_unassigned, fmt::format("BAR {} of {} has no address in the guest", bar.index, gpu),
            fmt::format("the firmware found no room for its {}", format_bytes(bar.size)),
            "repeat 'gpuvm attach' on the host, and restart the guest; an OVMF before 202211 also needs "
            "opt/ovmf/X-PciMmio64Mb"};
}

Finding driver_too_old(const Survey& survey, const std::string& purpose, const std::string& cause) {
    return {codes::driver_too_old, "NVIDIA's driver is too old for " + purpose,
            cause + (survey.cuda.version ? "; it serves CUDA up to " + survey.cuda.version->str() : ""),
            "install a newer branch of the driver there, and reboot"};
}

std::optional<Finding> diagnose_binding(const Survey& survey, const protocol::GuestDevice& gpu,
                                        const std::string& name) {
    const protocol::Modules& modules = survey.system.modules;
    const std::string driver = gpu.driver.value_or("");
    const auto bar = std::find_if(gpu.bars.begin(), gpu.bars.end(), [](const Bar& one) { return !one.assigned; });
    if (bar != gpu.bars.end()) {
        return unassigned_bar(name, *bar);
    }
    if (driver == "nvidia") {
        return std::nullopt;
    }
    if (sysfs::is_vfio_driver(driver)) {
        return Finding{codes::gpu_missing, "CUDA does not see " + name, "it is on VFIO there",
                       "verify the guest that has it, or give it back with 'gpuvm unbind'"};
    }
    if (driver == "nouveau" || lower(driver).starts_with("nova")) {
        return Finding{codes::nouveau, fmt::format("{} is on {}", name, driver), "that driver has no CUDA",
                       "install NVIDIA's driver, blacklist this one, rebuild the initramfs, and reboot"};
    }
    if (!modules.version && modules.installed && modules.locked_down) {
        return Finding{codes::secure_boot, "the kernel has not loaded NVIDIA's module",
                       "the module is built, and Secure Boot or lockdown admits only signed ones",
                       "enrol the module's key with 'mokutil --import', use signed modules, or turn Secure Boot off"};
    }
    Finding finding{codes::driver_missing, name + " is not on NVIDIA's driver",
                    "the nvidia kernel module is not loaded", install_driver};
    if (modules.version) {
        finding.cause = fmt::format("module {} is loaded, and did not take this GPU", *modules.version);
        finding.fix = "see dmesg there; the GPU may need another driver branch";
    } else if (modules.installed) {
        finding.fix = "run 'modprobe nvidia' there as root, and see dmesg if that fails";
    }
    return finding;
}

Finding diagnose_unseen(const Survey& survey, const protocol::GuestDevice& gpu, const std::string& name) {
    if (const auto finding = diagnose_binding(survey, gpu, name)) {
        return *finding;
    }
    if (const protocol::ManagedGpu managed = survey.management.of(gpu.identity.address);
        managed.mig && !managed.instance) {
        return no_instance(name);
    }
    if (survey.system.visible_devices) {
        return {codes::gpu_missing, "CUDA does not see " + name,
                fmt::format("CUDA_VISIBLE_DEVICES is '{}'", *survey.system.visible_devices), "unset that variable"};
    }
    return {codes::gpu_missing, "CUDA does not see " + name, "it is on the PCI bus, and on NVIDIA's driver",
            "look for NVRM lines in dmesg there"};
}

Finding diagnose_no_cuda(const Survey& survey, const std::map<PciAddress, GpuName>& names) {
    const auto& pci = survey.system.pci;
    const auto& fault = survey.cuda.fault;
    // A GPU on VFIO is some guest's, and explains nothing while there is another.
    const auto rank = [](const protocol::GuestDevice& one) {
        return std::pair(!one.identity.is_nvidia_gpu(), sysfs::is_vfio_driver(one.driver.value_or("")));
    };
    const auto gpu =
        std::min_element(pci.begin(), pci.end(), [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
    std::optional<Finding> unseen;
    if (gpu != pci.end() && gpu->identity.is_nvidia_gpu()) {
        const auto name = names.find(gpu->identity.address);
        unseen = diagnose_unseen(survey, *gpu, name != names.end() ? name->second.str() : gpu->identity.address.str());
    }
    if (fault && fault->kind == FaultKind::no_library) {
        if (unseen && unseen->code == codes::nouveau) {
            return *unseen;
        }
        return {codes::driver_missing, "NVIDIA's driver is not installed",
                fault->message + (unseen ? "" : "; there is no NVIDIA GPU on the PCI bus either"),
                unseen ? install_driver : fmt::format("{}; then {}", give_gpu, install_driver)};
    }
    const auto& managed = survey.management.gpus;
    const auto is_empty = [](const protocol::ManagedGpu& one) { return one.mig && !one.instance; };
    if (!managed.empty() && std::all_of(managed.begin(), managed.end(), is_empty) &&
        (!unseen || unseen->code != codes::mig_no_instance)) {
        unseen = no_instance(managed.front().address.str());
    }
    if (fault && fault->cuda_result != results::no_device) {
        // Without the kernel module or a MIG instance, drivers give one of several errors.
        const Finding finding = diagnose_fault(survey, "starting CUDA", *fault);
        const bool is_explained = unseen && (unseen->code == codes::mig_no_instance || gpu->driver != "nvidia");
        return finding.code == codes::cuda_error && is_explained ? *unseen
                                                                 : diagnose_uvm(survey, *fault).value_or(finding);
    }
    return unseen.value_or(
        Finding{codes::gpu_missing, "CUDA finds no GPU", "there is no NVIDIA GPU on the PCI bus", give_gpu});
}

Finding diagnose_fault(const Survey& survey, const std::string& what, const protocol::Fault& fault) {
    const auto finding = [&](Code code, const char* happened, std::string fix) {
        return Finding{code, what + " " + happened, fault.message, std::move(fix)};
    };
    const std::string retire = std::string(retire_card) + ", and see 'nvidia-smi -q -d ECC' and the Xid lines in dmesg";
    switch (fault.kind) {
    case FaultKind::no_library:
        return finding(codes::driver_missing, "could not use the driver", install_driver);
    case FaultKind::old_library:
        return driver_too_old(survey, "the checks", fault.message);
    case FaultKind::wrong_result:
        return finding(codes::wrong_result, "gave a wrong result", retire);
    case FaultKind::memory_corrupt:
        return finding(codes::memory_corrupt, "found memory that does not hold its data", retire);
    case FaultKind::sm_faulty:
        return finding(codes::sm_faulty, "found an SM that miscalculates", retire_card);
    case FaultKind::transfer_corrupt:
        return finding(codes::transfer_corrupt, "lost or changed data",
                       "look for AER and IOMMU faults in the host's dmesg, and reseat the card and its riser");
    case FaultKind::p2p_corrupt:
        return finding(codes::p2p_corrupt, "lost or changed data",
                       "check ACS and the IOMMU on the host; until then keep peer access off (NCCL_P2P_DISABLE=1)");
    case FaultKind::no_overlap:
        return finding(codes::no_overlap, "could not run two kernels at once",
                       "stop any profiler or debugger there, and unset its CUDA_ variables");
    case FaultKind::sharing_failed:
        return finding(codes::sharing_failed, "found that the GPU does not follow its compute mode",
                       "see 'nvidia-smi -q -d COMPUTE,MEMORY' there, and whether MPS is running");
    case FaultKind::gpu_lost:
        return finding(codes::gpu_lost, "found that the GPU has fallen off the bus",
                       "reboot the host, and check the card's power, cooling and seating");
    case FaultKind::crashed:
        return finding(codes::worker_crashed, "crashed", "see that machine's dmesg, and reinstall the driver");
    case FaultKind::timed_out:
        return finding(codes::check_timeout, "hung",
                       "look for Xid lines in that machine's dmesg; on a slow guest, raise --check-timeout");
    case FaultKind::cuda_error:
        break;
    }
    return cuda_error(survey, what, fault);
}

} // namespace gpuvm
