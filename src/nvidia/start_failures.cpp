#include "gpuvm/nvidia/start_failures.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/nvidia/xids.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

namespace gpuvm::nvidia {
namespace {

// The driver's texts are from NVIDIA's open-gpu-kernel-modules: nv.c, nv-pci.c, nv-dma.c, osapi.c, osinit.c,
// kernel_gsp.c and conf_compute.c, with the statuses of nvstatuscodes.h. The texts about signatures are from Linux's
// kernel/module/signing.c. Most others, and those of the closed module, are from logs that users have published.

/// The moment at which a failure is logged.
enum class LoadPhase {
    /// The kernel refuses a module, and does not say which.
    refusal,
    /// The module looks at each card, before it says that it has loaded.
    probe,
    /// The failure is logged at any other time, such as when a program opens the card.
    other,
};

/// What went wrong, and what to do. "{}" in `message` is the card's name.
struct FailureText {
    Code code;
    std::string_view message;
    std::string_view fix;
};

namespace failure_texts {

constexpr std::string_view power_cycle =
    "turn the host off and on, since a reboot may not reset the card; if it fails again, try another driver release, "
    "and then take the card out of service";
constexpr std::string_view reinstall = "reinstall NVIDIA's driver, rebuild the initramfs, and reboot";

constexpr FailureText wrong_kernel{
    codes::driver_missing, "NVIDIA's module for {} does not fit the running kernel",
    "install the running kernel's headers, rebuild the module or reinstall the driver, and "
    "reboot; to rebuild the module, run: sudo dkms autoinstall"};
constexpr FailureText uvm_wrong_kernel{codes::uvm_failed, "nvidia_uvm does not load, and CUDA needs it for {}",
                                       reinstall};
constexpr FailureText bad_signature{
    codes::secure_boot, "the kernel has refused a module, which may be the one for {}",
    "enrol the module's key with mokutil's --import, use signed modules, or turn Secure Boot "
    "off"};
constexpr FailureText on_nouveau{codes::nouveau, "nouveau or nova, which have no CUDA, took {} before NVIDIA's driver",
                                 "blacklist nouveau and nova_core, rebuild the initramfs, and reboot"};
constexpr FailureText other_driver{
    codes::gpu_start_failed, "another driver took {} before NVIDIA's",
    "keep that driver off the card (look in /etc/modprobe.d and on the kernel's command line), "
    "rebuild the initramfs, and reboot"};
constexpr FailureText registers_taken{
    codes::gpu_start_failed, "another driver holds the registers of {}",
    "find that driver in /proc/iomem, blacklist it, rebuild the initramfs, and reboot"};
constexpr FailureText no_bar{
    codes::bar_unassigned, "a BAR of {} has no usable address",
    "for a domain, attach the card again with gpuvm and restart the guest; on a physical machine, turn on Above 4G "
    "Decoding in its firmware, or boot with pci=realloc"};
constexpr FailureText lost{codes::gpu_lost, "{} has fallen off the bus",
                           "turn the host off and on, and check the card's power, cooling and seating"};
constexpr FailureText asleep{
    codes::gpu_start_failed, "{} did not wake from its low-power state",
    "turn the host off and on; to keep the card awake, boot the host with pcie_port_pm=off, and "
    "with vfio-pci.disable_idle_d3=1 if a guest gets the card"};
constexpr FailureText needs_open{
    codes::driver_unsuitable, "{} needs NVIDIA's open kernel module",
    "install the driver with the open kernel module in place of the closed one, and reboot"};
constexpr FailureText needs_closed{
    codes::driver_unsuitable, "{} needs NVIDIA's closed kernel module",
    "install the driver with the closed (proprietary) kernel module in place of the open "
    "one, from branch 580 or older, and reboot"};
constexpr FailureText vgpu{codes::driver_unsuitable, "{} is a vGPU that this kernel module does not support",
                           "install the vGPU guest driver that matches the host's vGPU release, and reboot"};
constexpr FailureText virtual_function{
    codes::driver_unsuitable, "{} is a virtual function, which this driver ignores",
    "give the function to a guest that has NVIDIA's vGPU driver, or use the whole card"};
constexpr FailureText legacy{
    codes::driver_unsuitable, "this branch of NVIDIA's driver no longer supports {}",
    "install the card's legacy branch with the closed kernel module (580 for Maxwell, Pascal and "
    "Volta; 470 for Kepler), and reboot"};
constexpr FailureText unsupported{
    codes::driver_unsuitable, "this release of NVIDIA's driver does not support {}",
    "install a release that lists the card, usually a newer one, and reboot; a vGPU needs "
    "NVIDIA's vGPU guest driver"};
constexpr FailureText excluded{codes::gpu_start_failed, "NVIDIA's driver is configured to exclude {}",
                               "remove the card from NVreg_ExcludedGpus in /etc/modprobe.d, and reboot"};
constexpr FailureText card_confidential{
    codes::gpu_start_failed, "{} is in confidential mode, and this machine is not",
    "turn the mode off on the host, with --set-cc-mode=off of NVIDIA's gpu-admin-tools, "
    "or give the card to a confidential guest"};
constexpr FailureText guest_confidential{
    codes::gpu_start_failed, "this machine is confidential, and {} is not in confidential mode",
    "turn the card's mode on, with --set-cc-mode=on of NVIDIA's gpu-admin-tools on the "
    "host, or give the card to an ordinary guest"};
constexpr FailureText no_power{codes::gpu_start_failed, "{} lacks power",
                               "turn the host off, and connect all of the card's power cables"};
constexpr FailureText bad_memory{codes::ecc_error, "{} has had an uncorrectable memory error",
                                 "turn the host off and on; if the error returns, take the card out of service"};
constexpr FailureText no_remap{codes::remap_failed, "{} could not retire its bad memory",
                               "take the card out of service, and report it to its vendor"};
constexpr FailureText untrained_memory{codes::gpu_start_failed, "the memory of {} did not start", power_cycle};
constexpr FailureText no_interrupt{codes::gpu_start_failed, "{} has no working interrupt",
                                   "remove pci=nomsi, noapic and acpi=off from the kernel's command line, and "
                                   "NVreg_EnableMSI=0 from /etc/modprobe.d; then reboot"};
constexpr FailureText no_boot{codes::gpu_start_failed, "the firmware of {} did not boot", power_cycle};
constexpr FailureText gsp_timeout{codes::gpu_start_failed, "the GSP firmware of {} did not answer in time",
                                  power_cycle};
constexpr FailureText gsp_error{codes::gpu_start_failed, "the GSP firmware of {} failed", power_cycle};
constexpr FailureText not_reset{codes::gpu_start_failed, "{} needs a reset after its last use",
                                "reset the card: shut its guest down and start it again, or turn the host off and on"};
constexpr FailureText bad_vbios{
    codes::gpu_start_failed, "the driver cannot read or use the video BIOS of {}",
    "turn the host off and on; if it fails again in a guest, give the card a ROM file that was "
    "read from the same model"};
constexpr FailureText firmware_version{codes::driver_mismatch, "the GSP firmware file for {} is from another release",
                                       reinstall};
constexpr FailureText no_firmware{codes::driver_missing, "the GSP firmware file for {} is missing",
                                  "install the firmware package of the driver's own release, which fills "
                                  "/lib/firmware/nvidia, rebuild the initramfs, and reboot"};
constexpr FailureText no_dma{codes::gpu_start_failed, "{} cannot reach this machine's memory",
                             "turn the IOMMU on, so that it can give the card low addresses, or give the machine less "
                             "memory"};
constexpr FailureText bounce_buffer{codes::gpu_start_failed, "the kernel's bounce buffer is too small for {}",
                                    "boot with a larger buffer, such as swiotlb=262144, or turn the IOMMU on"};
constexpr FailureText iommu_fault{codes::gpu_start_failed, "the IOMMU has blocked an access by {}",
                                  "boot with iommu=pt; if the fault returns, update the host's firmware"};
constexpr FailureText no_memory{codes::gpu_start_failed, "the driver ran out of memory as it started {}",
                                "free some of the machine's memory or give it more, and try again"};
constexpr FailureText api_mismatch{
    codes::driver_mismatch, "a library that uses {} does not match the kernel module",
    "reboot after a driver upgrade; if that does not help, remove the libraries of other "
    "driver releases"};
constexpr FailureText not_started{codes::gpu_start_failed, "NVIDIA's driver could not start {}", power_cycle};

} // namespace failure_texts

/// A message in the kernel's log that is known to show why a card did not start.
struct StartFailure {
    /// A message matches if it contains both `text` and `more_text`.
    std::string_view text;
    std::string_view more_text;
    FailureText explanation;
    LoadPhase phase = LoadPhase::other;
    /// False if the message names only the step that failed, or may be about something else.
    bool is_specific = true;
};

/// "RmInitAdapter failed! (0x62:0x65:2028)" gives a stage, a status and a line of the source.
constexpr std::string_view init_failed = "RmInitAdapter failed! (";
constexpr std::string_view any_xid = "NVRM: Xid (";

/// The first row that matches wins, so a cause stands above the failures that follow from it.
constexpr auto start_failures = std::to_array<StartFailure>({
    {"nvidia: Unknown symbol", "", failure_texts::wrong_kernel},
    {"nvidia: disagrees about version", "", failure_texts::wrong_kernel},
    {"nvidia: version magic", "", failure_texts::wrong_kernel},
    {"module nvidia:", "section size must match", failure_texts::wrong_kernel},
    {"is already bound to nouveau", "", failure_texts::on_nouveau, LoadPhase::probe},
    {"is already bound to nova", "", failure_texts::on_nouveau, LoadPhase::probe},
    {"is already bound to NovaCore", "", failure_texts::on_nouveau, LoadPhase::probe},
    {"is already bound to", "", failure_texts::other_driver, LoadPhase::probe},
    {"request_mem_region failed", "", failure_texts::registers_taken, LoadPhase::probe},
    {"64-bit BAR mapped above", "", failure_texts::no_bar, LoadPhase::probe},
    {"I/O region assigned to your NVIDIA device is invalid", "", failure_texts::no_bar, LoadPhase::probe},
    {"Failed to re-allocate BAR1", "", failure_texts::no_bar, LoadPhase::probe},

    {any_xid, "): 79,", failure_texts::lost},
    {"fallen off the bus and is not responding", "", failure_texts::lost, LoadPhase::probe},
    {"fallen off the bus", "", failure_texts::lost},
    {init_failed, ":0xf:", failure_texts::lost},
    {"change power state", "to D0", failure_texts::asleep, LoadPhase::probe},

    {"requires use of", "open kernel modules", failure_texts::needs_open},
    {"The NVIDIA vGPU", "not supported", failure_texts::vgpu, LoadPhase::probe},
    {"not supported by open nvidia.ko", "", failure_texts::needs_closed, LoadPhase::probe},
    {"supported through the NVIDIA", "Legacy drivers", failure_texts::legacy, LoadPhase::probe},
    {"ignoring the legacy GPU", "", failure_texts::legacy, LoadPhase::probe},
    {"is not supported by the", "driver release", failure_texts::unsupported, LoadPhase::probe},
    {"probe for VF", "", failure_texts::virtual_function, LoadPhase::probe},
    {"not permitted for excluded", "", failure_texts::excluded},
    {"CPU does not support confidential compute", "", failure_texts::card_confidential},
    {"GPU confidential compute capability is not enabled", "", failure_texts::guest_confidential},
    {"GPU does not support confidential compute", "", failure_texts::guest_confidential},

    {"necessary power cables", "", failure_texts::no_power},
    {any_xid, "): 54,", failure_texts::no_power},
    {init_failed, ":0x1c:", failure_texts::no_power},
    {any_xid, "): 64,", failure_texts::no_remap},
    {any_xid, "): 140,", failure_texts::bad_memory},
    {any_xid, "): 48,", failure_texts::bad_memory},
    {any_xid, "): 95,", failure_texts::bad_memory},
    {init_failed, ":0xb:", failure_texts::bad_memory},
    {init_failed, ":0x47:", failure_texts::untrained_memory},
    {"Can't find an IRQ", "", failure_texts::no_interrupt, LoadPhase::probe},
    {"No interrupts of any type", "", failure_texts::no_interrupt},
    {"request_irq() failed", "", failure_texts::no_interrupt},
    {init_failed, ":0x45:", failure_texts::no_interrupt},
    {init_failed, ":0x46:", failure_texts::no_interrupt},
    {"swiotlb buffer is full", "", failure_texts::bounce_buffer},
    {"DMA address not in addressable range", "", failure_texts::no_dma},
    {"Cannot configure the device for DMA", "", failure_texts::no_dma},

    {any_xid, "): 143,", failure_texts::no_boot},
    {any_xid, "): 120,", failure_texts::gsp_error},
    {any_xid, "): 119,", failure_texts::gsp_timeout},
    {"failed to wait for bar firewall", "", failure_texts::no_boot, LoadPhase::probe},
    {"failed to wait for GFW boot", "", failure_texts::no_boot},
    {"FSP response reported error", "", failure_texts::no_boot},
    {"Fatal GSP-FMC Error", "", failure_texts::no_boot},
    {"Booter failed with non-zero error code", "", failure_texts::no_boot},
    {init_failed, ":0x7f:", failure_texts::no_boot},
    {"unexpected WPR2 already up", "", failure_texts::not_reset},
    {init_failed, ":0x62:", failure_texts::not_reset},
    {"copy vbios to system memory", "", failure_texts::bad_vbios},
    {init_failed, ":0x61:", failure_texts::bad_vbios},
    {init_failed, "(0x30:", failure_texts::bad_vbios},
    // The closed module can do without the firmware file, and the initramfs may lack a file that is found later.
    {"GSP firmware image version", "", failure_texts::firmware_version},
    {"Direct firmware load for nvidia/", "failed with error -2", failure_texts::no_firmware},
    {"firmware: failed to load nvidia/", "(-2)", failure_texts::no_firmware},
    {"No firmware image found", "", failure_texts::no_firmware},
    {init_failed, "(0x61:", failure_texts::no_firmware},
    {init_failed, ":0x51:", failure_texts::no_memory},
    {"NVRM: failed to allocate memory", "", failure_texts::no_memory, LoadPhase::probe},
    {"IO_PAGE_FAULT", "", failure_texts::iommu_fault},
    {"DMAR:", "] Request device [", failure_texts::iommu_fault},

    {init_failed, "(0x22:0x56:", failure_texts::unsupported, LoadPhase::other, false},
    {init_failed, "", failure_texts::not_started, LoadPhase::other, false},
    {"rm_init_adapter", "failed", failure_texts::not_started, LoadPhase::other, false},
    {"pci_enable_device failed", "", failure_texts::not_started, LoadPhase::probe, false},
    {": BAR ", "failed to assign", failure_texts::no_bar, LoadPhase::probe, false},
    {"nvidia: probe of ", "failed", failure_texts::not_started, LoadPhase::probe, false},
    {"probe with driver nvidia failed", "", failure_texts::not_started, LoadPhase::probe, false},
    {any_xid, "", failure_texts::not_started, LoadPhase::other, false},

    // The messages below name no card. They come last, because a card's own failure explains more.
    {"NVRM: API mismatch", "", failure_texts::api_mismatch},
    {"nvidia_uvm: Unknown symbol", "", failure_texts::uvm_wrong_kernel},
    {"nvidia_uvm: disagrees about version", "", failure_texts::uvm_wrong_kernel},
    {"probe routine was not called", "", failure_texts::other_driver, LoadPhase::probe, false},
    {"Loading of", "is rejected", failure_texts::bad_signature, LoadPhase::refusal, false},
    {"Lockdown:", "unsigned module", failure_texts::bad_signature, LoadPhase::refusal, false},
});

/// A range of stages of RmInitAdapter. The stages that start at 0x26 and at 0x62 have other numbers in other branches,
/// so a whole range gets one meaning.
struct InitStage {
    unsigned first;
    unsigned last;
    std::string_view activity;
};

constexpr auto init_stages = std::to_array<InitStage>({
    {0x10, 0x10, "mapping the card's registers"},
    {0x11, 0x11, "testing interrupts and DMA"},
    {0x20, 0x21, "setting up its own records"},
    {0x22, 0x22, "identifying the card and attaching to it"},
    {0x23, 0x25, "starting the card's engines"},
    {0x26, 0x2f, "checking the card and setting up DMA"},
    {0x30, 0x3f, "running the video BIOS"},
    {0x40, 0x40, "setting up the PCIe link"},
    {0x41, 0x4f, "finishing the card's start"},
    {0x60, 0x61, "finding the GSP firmware"},
    {0x62, 0x63, "starting the GSP firmware"},
});

/// A status of RmInitAdapter that is common and has no row in `start_failures`.
struct InitStatus {
    unsigned number;
    std::string_view meaning;
};

constexpr auto init_statuses = std::to_array<InitStatus>({
    {0x1a, "a lack of resources"},
    {0x25, "invalid data"},
    {0x38, "an invalid operation"},
    {0x40, "an invalid state"},
    {0x55, "a card that is not ready"},
    {0x56, "something that it does not support"},
    {0x59, "an error of the kernel"},
    {0x65, "a time-out"},
    {0x72, "a memory error"},
});

/// Explains the numbers after "RmInitAdapter failed!", such as ": it was starting the GSP firmware, and failed because
/// of a time-out". Returns an empty string if the message has no known stage.
std::string explain_init_failure(std::string_view message) {
    const std::size_t start = message.find(init_failed);
    if (start == std::string_view::npos) {
        return "";
    }
    const auto fields = split(message.substr(start + init_failed.size()), ':');
    const auto stage_number = fields.size() == 3 ? parse_number<unsigned>(fields[0], 16) : std::nullopt;
    const auto* stage = std::ranges::lower_bound(init_stages, stage_number.value_or(0), {}, &InitStage::last);
    if (stage == init_stages.end() || stage_number < stage->first) {
        return "";
    }
    const auto* status =
        std::ranges::find(init_statuses, parse_number<unsigned>(fields[1], 16).value_or(0), &InitStatus::number);
    return fmt::format(": it was {}{}", stage->activity,
                       status == init_statuses.end() ? "" : fmt::format(", and failed because of {}", status->meaning));
}

const StartFailure* find_start_failure(std::string_view message) {
    const auto* row = std::ranges::find_if(start_failures, [&](const StartFailure& one) {
        return contains(message, one.text) && contains(message, one.more_text);
    });
    return row == start_failures.end() ? nullptr : row;
}

std::optional<Xid> xid_of_message(const std::string& message) {
    const auto xids = parse_xids({message});
    return xids.empty() ? std::nullopt : std::optional(classify_logged_xid(xids.front()));
}

/// Returns whether a working driver logs the message too.
bool is_routine(const std::string& message) {
    if (const auto xid = xid_of_message(message)) {
        return xid->kind < XidKind::fault;
    }
    constexpr auto routine = std::to_array<std::string_view>({
        "NVRM: loading",
        "Nvlink Core",
        "taints kernel",
        "tainting kernel",
        "module license",
        "uses symbols",
        "enabling device",
        "vgaarb",
        "for MSI/MSI-X",
        "Failed to enable MSI",
        "GPU at PCI:",
        "Serial Number",
        "serial number",
        "Persistence mode is deprecated",
        "UVM driver",
        "nvidia-nvswitch",
        "direct-loading firmware",
        "gsp_log",
        "PCI INT",
        "FBHUB Interrupt detected",
        "Falling back to monolithic",
    });
    return std::ranges::any_of(routine, [&](std::string_view part) { return contains(message, part); });
}

/// Returns whether the message only repeats that something has failed.
bool is_summary(std::string_view message) {
    constexpr auto summaries = std::to_array<std::string_view>(
        {"rm_init_adapter", "nvidia: probe of ", "probe with driver", "probe routine failed", "None of the NVIDIA"});
    return std::ranges::any_of(summaries, [&](std::string_view part) { return contains(message, part); });
}

/// Returns whether the message says that the module has loaded, or has given up.
bool ends_load_attempt(std::string_view message) {
    return is_module_load(message) || message.starts_with("NVRM: No NVIDIA") ||
           message.starts_with("NVRM: None of the NVIDIA");
}

/// A message that a working driver does not log.
struct LoggedError {
    const std::string* message;
    /// The row of `start_failures` that matches the message, or null if none does.
    const StartFailure* failure;
    bool is_about_card;
};

/// Returns the error messages about one card or about the whole module, from the last attempt to load the module.
std::vector<LoggedError> errors_in_last_attempt(const std::vector<std::string>& messages, PciAddress gpu) {
    // The module probes the cards from `begin`, and has loaded or given up at `end`.
    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t next_begin = 0;
    bool is_loaded = false;
    for (std::size_t index = 0; index < messages.size(); ++index) {
        if (is_module_start(messages[index])) {
            begin = end = next_begin = index;
            is_loaded = false;
        } else if (ends_load_attempt(messages[index])) {
            begin = next_begin;
            end = index;
            next_begin = index + 1;
            is_loaded = is_module_load(messages[index]);
        } else if (contains(messages[index], "nvidia-nvlink: Unregistered")) {
            is_loaded = false;
        }
    }
    const auto gpus = gpu_of_each_message(messages);
    std::vector<LoggedError> errors;
    for (std::size_t index = begin; index < messages.size(); ++index) {
        const StartFailure* failure = find_start_failure(messages[index]);
        const bool is_stale = failure != nullptr && failure->phase != LoadPhase::probe && index < end;
        const bool is_other_module = failure != nullptr && failure->phase == LoadPhase::refusal && is_loaded;
        const bool is_other_card = gpus[index] && !gpus[index]->same_slot(gpu);
        if (!is_stale && !is_other_module && !is_other_card && !is_routine(messages[index])) {
            errors.push_back({&messages[index], failure, gpus[index].has_value()});
        }
    }
    return errors;
}

/// Returns the message without the driver's name and its general advice.
std::string_view without_prefix_and_advice(std::string_view message) {
    message.remove_prefix(message.starts_with("NVRM: ") ? 6 : 0);
    return message.substr(0, std::min(message.find(" Please "), message.find(" Try unloading ")));
}

} // namespace

std::optional<Explanation> explain_log(const std::vector<std::string>& messages, PciAddress gpu,
                                       const std::string& name) {
    std::optional<LoggedError> best;
    for (const LoggedError& error : errors_in_last_attempt(messages, gpu)) {
        if (error.failure != nullptr && (!best || error.failure <= best->failure)) {
            best = error;
        }
    }
    if (!best) {
        return std::nullopt;
    }
    const std::string& message = *best->message;
    const FailureText& explanation = best->failure->explanation;
    Finding finding{explanation.code, fmt::format(fmt::runtime(explanation.message), name),
                    fmt::format("the {} says \"{}\"{}", message.starts_with("NVRM") ? "driver" : "kernel",
                                without_prefix_and_advice(message), explain_init_failure(message)),
                    std::string(explanation.fix)};
    if (const auto xid = xid_of_message(message); xid && !best->failure->is_specific) {
        finding.cause += fmt::format(": {}", xid->meaning);
        finding.fix = xid->fix;
    }
    return Explanation{finding, best->failure->is_specific};
}

std::optional<std::string> last_driver_error(const std::vector<std::string>& messages, PciAddress gpu) {
    const auto relevance = [](const LoggedError& one) {
        return std::tuple(one.is_about_card, !is_summary(*one.message), gpu_named_in(*one.message).has_value());
    };
    std::optional<LoggedError> best;
    for (const LoggedError& error : errors_in_last_attempt(messages, gpu)) {
        if (is_from_driver(*error.message) && (!best || relevance(error) >= relevance(*best))) {
            best = error;
        }
    }
    return best ? std::optional(*best->message) : std::nullopt;
}

} // namespace gpuvm::nvidia
