#include "verify/diagnosis/missing_gpus.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/nvidia/module_fit.hpp"
#include "gpuvm/nvidia/start_failures.hpp"
#include "gpuvm/protocol/cuda_results.hpp"
#include "gpuvm/verify/diagnosis.hpp"
#include "verify/diagnosis/causes.hpp"
#include "verify/diagnosis/hidden_gpus.hpp"
#include "verify/health/health.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace gpuvm {
namespace {

using protocol::GuestDevice;

constexpr const char* add_gpu_fix = "give the tested machine an NVIDIA GPU (for a domain, gpuvm attach does that)";

bool is_mig_without_instance(const protocol::ManagedGpu& gpu) {
    return gpu.mig && gpu.instances.empty();
}

/// Returns a finding if the loaded module, or else the one that would be loaded, does not support the GPU.
std::optional<Finding> diagnose_module(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    using nvidia::Flavour;
    const protocol::Modules& modules = facts.system.modules;
    const std::string version =
        modules.version.value_or(modules.built_version.value_or(facts.cuda.library_version.value_or("")));
    const Flavour known = modules.is_open == true ? Flavour::open : Flavour::closed;
    auto finding = nvidia::check_module(gpu.identity.id, name, version, modules.is_open ? known : Flavour::any);
    for (const protocol::CudaDevice& working : finding ? facts.cuda.devices : std::vector<protocol::CudaDevice>()) {
        const auto own = nvidia::driver_needs(gpu.identity.id);
        const auto other = nvidia::driver_needs(facts.id_of(working.address));
        if (own && other && !nvidia::combine_driver_needs(*own, *other)) {
            finding->fix =
                fmt::format("no single driver supports both this card and {}; give them to different machines, or name "
                            "only the working cards in CUDA_VISIBLE_DEVICES, by their UUIDs",
                            working.address.str());
        }
    }
    return finding;
}

/// Returns a finding if the driver's branch is older than the GPU's generation needs. That is only a likely cause,
/// since a branch may support some models of a generation early.
std::optional<Finding> diagnose_early_branch(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    const std::string version = facts.system.modules.version.value_or("");
    const auto branch = nvidia::driver_branch(version);
    const auto needs = nvidia::driver_needs(gpu.identity.id);
    if (!branch || !needs || *branch >= needs->oldest_branch || facts.management.lists(gpu.identity.address)) {
        return std::nullopt;
    }
    return Finding{codes::driver_too_old, "NVIDIA's driver is probably too old for " + name,
                   fmt::format("the module is {}, and such cards need branch {}", version, needs->oldest_branch),
                   fmt::format("install branch {} or newer, and reboot", needs->oldest_branch)};
}

/// Returns a fault that the PCI bus or the card's generation shows, whatever the driver says.
std::optional<Finding> diagnose_setup(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    const std::string driver = gpu.driver.value_or("nvidia");
    if (!gpu.answers) {
        return lost_gpu(name, "its PCI configuration space reads as all ones");
    }
    if (facts.management.result_for(gpu.identity.address) == protocol::nvml_results::gpu_is_lost) {
        return lost_gpu(name, "NVML can no longer reach the GPU");
    }
    if (const auto bar = std::ranges::find(gpu.bars, false, &Bar::assigned); bar != gpu.bars.end()) {
        return unassigned_bar(facts, name, *bar);
    }
    if (driver == "nouveau" || lower(driver).starts_with("nova")) {
        return Finding{
            codes::nouveau, fmt::format("{} is bound to the {} driver", name, driver),
            fmt::format("{} does not support CUDA", driver),
            fmt::format(
                "on the tested machine, install NVIDIA's driver, blacklist {}, rebuild the initramfs, and reboot",
                driver)};
    }
    if (driver != "nvidia") {
        return Finding{codes::driver_missing, name + " is not on NVIDIA's driver", "the GPU is bound to " + driver,
                       "remove the kernel argument or the modprobe or udev rule that binds the GPU to " + driver +
                           ", and reboot"};
    }
    return facts.management.lists(gpu.identity.address) ? std::nullopt : diagnose_module(facts, gpu, name);
}

/// Returns why a card that is on NVIDIA's driver is kept from CUDA: MIG without an instance, or a container or variable
/// that hides it.
std::optional<Finding> diagnose_access(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    if (is_mig_without_instance(facts.management.of(gpu.identity.address))) {
        return mig_without_instance(name);
    }
    if (const auto how = gpu.driver == "nvidia" ? why_hidden(facts, gpu) : std::nullopt) {
        return Finding{codes::gpu_missing, "CUDA does not see " + name, *how,
                       gpu.withheld ? "give this user or container access to the GPU"
                                    : "unset that variable on the tested machine"};
    }
    return std::nullopt;
}

/// Returns a fault that NVML reports. These are visible even to a user who may not read the kernel's log.
std::optional<Finding> diagnose_by_nvml(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    const std::string message = "the driver could not start " + name;
    switch (facts.management.result_for(gpu.identity.address)) {
    case protocol::nvml_results::insufficient_power:
        return Finding{codes::gpu_start_failed, message, "NVML says that the card's power cables are not connected",
                       "turn the host off, and connect all of the card's power cables"};
    case protocol::nvml_results::irq_issue:
        return Finding{codes::gpu_start_failed, message, "NVML says that the card's interrupts do not arrive",
                       "turn on MSI interrupts on the tested machine; on a host, also turn on interrupt remapping"};
    case protocol::nvml_results::reset_required:
        return Finding{codes::reset_needed, name + " needs a reset",
                       "NVML refuses to open the GPU until it has been reset", reset_gpu};
    default:
        return diagnose_health(facts.management.of(gpu.identity.address).health, name,
                               facts.is_vgpu(gpu.identity.address));
    }
}

std::optional<Finding> diagnose_unloaded(const GuestFacts& facts, const std::string& name) {
    const protocol::Modules& modules = facts.system.modules;
    if (modules.version) {
        return std::nullopt;
    }
    if (modules.installed && modules.locked_down) {
        return Finding{codes::secure_boot, "the kernel has not loaded NVIDIA's module",
                       "the module is built, but Secure Boot or kernel lockdown allows only signed modules",
                       "enrol the module's signing key with mokutil, install signed modules, or turn Secure Boot off"};
    }
    Finding finding{codes::driver_missing, name + " is not on NVIDIA's driver",
                    "the nvidia kernel module is not loaded", install_driver_fix(facts)};
    if (modules.installed) {
        finding.fix = "load the module, and verify again; as root on the tested machine, run: modprobe nvidia";
    } else if (facts.cuda.library_version) {
        finding.cause += fmt::format("; the libraries of driver {} are installed, but no module for the running kernel",
                                     *facts.cuda.library_version);
        finding.fix = facts.domain
                          ? with_prepare_command(facts, "install the running kernel's headers, and build the module")
                          : "install the running kernel's headers, and build the module; as root on the tested "
                            "machine, run: dkms autoinstall";
    }
    return finding;
}

/// Returns the finding for a GPU whose absence nothing explains. It lists the evidence that there is.
Finding diagnose_unknown(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    const protocol::System& system = facts.system;
    Finding finding{codes::gpu_missing, "CUDA does not see " + name,
                    "the GPU is on the PCI bus, and on NVIDIA's driver",
                    "restart the tested machine; if CUDA still does not see the card, try it in another slot or host"};
    if (gpu.driver != "nvidia") {
        finding = {codes::driver_missing, name + " is not on NVIDIA's driver",
                   fmt::format("the nvidia module {} is loaded, but did not bind to this GPU",
                               system.modules.version.value_or("")),
                   "load the module again, or reboot; the GPU may also need another driver branch"};
    }
    if (system.visible_devices) {
        finding.cause += fmt::format("; CUDA_VISIBLE_DEVICES is '{}'", *system.visible_devices);
        if (facts.management.lists(gpu.identity.address)) {
            finding.fix = "unset that variable, or make it name only existing GPUs, each once; to list them on the "
                          "tested machine, run: nvidia-smi -L";
            return finding;
        }
    }
    if (!system.kernel_log) {
        finding.cause += "; the login user may not read the kernel's log, where the driver gives its reason";
        finding.fix = "verify again as root, outside any container";
    } else if (!nvidia::last_driver_error(*system.kernel_log, gpu.identity.address)) {
        finding.cause += "; the driver has logged no complaint about this GPU";
    }
    return finding;
}

/// Returns a finding if NVML works but CUDA does not start. Only CUDA needs the module nvidia_uvm, so that is the
/// likely cause.
std::optional<Finding> diagnose_uvm(const GuestFacts& facts, const protocol::Fault& fault) {
    if ((fault.cuda_result != cuda_results::not_initialized && fault.cuda_result != cuda_results::unknown) ||
        facts.management.gpus.empty()) {
        return std::nullopt;
    }
    const bool loaded = facts.system.modules.uvm_loaded;
    return Finding{codes::uvm_failed, "NVIDIA's driver is loaded, but CUDA does not start",
                   fmt::format("{}; nvidia_uvm is {}loaded", fault.message, loaded ? "" : "not "),
                   loaded ? "reload the nvidia_uvm module on the tested machine; if that does not help, load it with "
                            "uvm_disable_hmm=1"
                          : "load the nvidia_uvm module, and verify again; as root on the tested machine, run: "
                            "nvidia-modprobe -u -c 0"};
}

/// Returns the fault of the machine as a whole. `gpu_finding` is the diagnosis of one of its GPUs, if it has any.
Finding diagnose_machine(const GuestFacts& facts, std::optional<Finding> gpu_finding) {
    const auto& fault = facts.cuda.fault;
    if (fault && fault->kind == protocol::FaultKind::no_library) {
        if (gpu_finding && gpu_finding->code == codes::nouveau) {
            return *gpu_finding;
        }
        return {codes::driver_missing, "NVIDIA's driver is not installed",
                fault->message + (gpu_finding ? "" : "; there is no NVIDIA GPU on the PCI bus either"),
                gpu_finding ? install_driver_fix(facts)
                            : fmt::format("{}; then {}", add_gpu_fix, install_driver_fix(facts))};
    }
    const auto& managed = facts.management.gpus;
    if (!managed.empty() && std::ranges::all_of(managed, is_mig_without_instance) &&
        (!gpu_finding || gpu_finding->code != codes::mig_no_instance)) {
        gpu_finding = mig_without_instance(managed.front().address.str());
    }
    if (!fault || fault->cuda_result == cuda_results::no_device) {
        return gpu_finding.value_or(
            Finding{codes::gpu_missing, "CUDA finds no GPU", "there is no NVIDIA GPU on the PCI bus", add_gpu_fix});
    }
    // Drivers give one of several errors when the kernel module is missing, no card starts, or MIG has no instance. The
    // GPU's own finding then says more.
    Finding finding = diagnose_fault(facts, "starting CUDA", *fault);
    if (finding.code == codes::cuda_error && gpu_finding && gpu_finding->code != codes::gpu_missing) {
        return *gpu_finding;
    }
    finding = diagnose_uvm(facts, *fault).value_or(finding);
    // The CUDA errors in this list say nothing about their cause. Nor does a hang or a crash, whose result is 0.
    const bool is_vague =
        has(std::array{0, cuda_results::not_initialized, cuda_results::invalid_device, cuda_results::unknown},
            fault->cuda_result);
    if (gpu_finding && gpu_finding->code == codes::gpu_missing && is_vague && !is_machine_wide(finding.code)) {
        finding.cause += "; " + gpu_finding->message + ": " + gpu_finding->cause;
        finding.fix = finding.code == codes::cuda_error ? gpu_finding->fix : finding.fix;
    }
    return finding;
}

} // namespace

Finding mig_without_instance(const std::string& name) {
    return {codes::mig_no_instance, name + " is in MIG mode, and has no instance",
            "the card keeps MIG on after its last user, and CUDA can then use only MIG instances",
            "create a MIG instance with nvidia-smi, or turn MIG off; to turn it off for every GPU of the tested "
            "machine, as root, run: nvidia-smi -mig 0"};
}

Finding unassigned_bar(const GuestFacts& facts, const std::string& name, const Bar& bar) {
    return {
        codes::bar_unassigned,
        fmt::format("BAR {} of {} has no address{}", bar.index, name, facts.is_domain ? " in the guest" : ""),
        fmt::format("the firmware found no room in the PCI address space for this BAR of {}", format_bytes(bar.size)),
        facts.is_domain
            ? "attach the GPU to the domain again, which sizes the guest's PCI address space, and then shut the guest "
              "down and start it; OVMF firmware older than 202211 also needs the setting opt/ovmf/X-PciMmio64Mb"
            : "turn 'Above 4G Decoding' on in the firmware's setup, or boot with pci=realloc; a virtual machine needs "
              "a larger 64-bit PCI window"};
}

Finding diagnose_missing_gpu(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    if (gpu.is_on_vfio()) {
        return {
            codes::gpu_missing, "CUDA does not see " + name, "the tested machine has bound the GPU to VFIO",
            "verify the guest that has the GPU, or give the GPU back to NVIDIA's driver; on the tested machine, run: " +
                gpuvm_command({"unbind", gpu.identity.address.str()})};
    }
    if (const auto finding = diagnose_access(facts, gpu, name)) {
        return *finding;
    }
    const auto with_log = [&](const Finding& finding) {
        return with_driver_message(finding, facts.system.kernel_log, gpu.identity.address);
    };
    // The diagnoses below go from the most certain evidence to the least certain.
    const auto logged = facts.explain_by_log(gpu.identity.address, name);
    if (logged && logged->finding.code == codes::gpu_lost) {
        return logged->finding;
    }
    if (const auto finding = diagnose_setup(facts, gpu, name)) {
        return with_log(*finding);
    }
    if (logged && logged->is_specific) {
        return logged->finding;
    }
    if (const auto finding = diagnose_by_nvml(facts, gpu, name)) {
        return with_log(*finding);
    }
    if (const auto finding = diagnose_early_branch(facts, gpu, name)) {
        return with_log(*finding);
    }
    if (logged) {
        return logged->finding;
    }
    const auto unloaded = gpu.driver != "nvidia" ? diagnose_unloaded(facts, name) : std::nullopt;
    return with_log(unloaded ? *unloaded : diagnose_unknown(facts, gpu, name));
}

std::optional<Finding> diagnose_binding(const GuestFacts& facts, const GuestDevice& gpu, const std::string& name) {
    const bool is_bound = gpu.driver == "nvidia" && std::ranges::all_of(gpu.bars, &Bar::assigned);
    return is_bound ? std::nullopt : std::optional(diagnose_missing_gpu(facts, gpu, name));
}

std::vector<CheckResult> diagnose_no_cuda(const GuestFacts& facts, const std::map<PciAddress, GpuName>& names) {
    constexpr std::array single_card_codes{codes::gpu_lost,          codes::gpu_start_failed, codes::ecc_error,
                                           codes::driver_unsuitable, codes::reset_needed,     codes::remap_failed,
                                           codes::memory_worn,       codes::vgpu_unlicensed};
    const std::string_view check = name_of(protocol::Check::device_query);
    // A GPU that belongs to a guest, or is hidden, is diagnosed only if there is no other GPU.
    std::vector<GuestDevice> gpus = gpus_expected_in_cuda(facts);
    if (gpus.empty()) {
        std::ranges::copy_if(facts.system.pci, std::back_inserter(gpus),
                             [](const GuestDevice& one) { return one.identity.is_nvidia_gpu(); });
        std::ranges::stable_sort(gpus, {}, &GuestDevice::is_on_vfio);
    }
    // CUDA's error is certain proof of a machine-wide fault, except for nvidia_uvm: a broken card can look like trouble
    // with that module.
    const auto is_certain = [](const Finding& one) {
        return is_machine_wide(one.code) && one.code != codes::uvm_failed;
    };
    // If a fault of the whole machine is proven and NVML lists the card, errors in the log are not blamed on the card.
    const bool has_other_cause = is_certain(diagnose_machine(facts, std::nullopt));
    std::vector<CheckResult> rows;
    std::optional<Finding> unexplained;
    for (const GuestDevice& gpu : gpus) {
        const PciAddress address = gpu.identity.address;
        const GpuName name = names.contains(address) ? names.at(address) : GpuName{address};
        const Finding finding = diagnose_missing_gpu(facts, gpu, name.str());
        if (has(single_card_codes, finding.code) && !(has_other_cause && facts.management.lists(address))) {
            rows.push_back({.name = check, .gpu = name, .failure = finding});
        } else if (!unexplained || (unexplained->code == codes::gpu_missing && finding.code != codes::gpu_missing)) {
            unexplained = finding;
        }
    }
    const Finding machine = diagnose_machine(facts, unexplained || rows.empty() ? unexplained : rows.front().failure);
    if (rows.empty() || is_certain(machine)) {
        rows.push_back({.name = check, .failure = machine});
    }
    return rows;
}

} // namespace gpuvm
