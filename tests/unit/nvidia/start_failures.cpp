// Explaining from the kernel's log why NVIDIA's driver did not start a card.

#include "gpuvm/nvidia/start_failures.hpp"

#include "gpuvm/nvidia/kernel_log.hpp"
#include "support/test.hpp"

namespace gpuvm::test {
namespace {

constexpr const char* module_starts = "nvidia-nvlink: Nvlink Core is being initialized, major device number 511";
constexpr const char* module_loaded =
    "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build";
constexpr const char* wpr2 = "NVRM: GPU0 _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP";
constexpr const char* rejected = "Loading of module with unavailable key is rejected";
constexpr const char* gone_at_probe = "NVRM: The NVIDIA GPU 0000:01:00.0\nNVRM: (PCI ID: 10de:26b9) installed in this "
                                      "system has\nNVRM: fallen off the bus and is not responding to commands.";
constexpr const char* legacy_card =
    "NVRM: The NVIDIA Tesla P4 GPU installed in this system is\nNVRM:  supported through the NVIDIA 580.xx Legacy "
    "drivers. Please\nNVRM:  visit http://www.nvidia.com/object/unix.html for more\nNVRM:  information.  The 595.84 "
    "NVIDIA driver will ignore\nNVRM:  this GPU.  Continuing probe...";
constexpr const char* not_probed =
    "NVRM: The NVIDIA probe routine was not called for 1 device(s).\nNVRM: This can occur when another driver was "
    "loaded and \nNVRM: obtained ownership of the NVIDIA device(s).";

std::string init_failure(const std::string& numbers, const std::string& bus = "01") {
    return "NVRM: GPU 0000:" + bus + ":00.0: RmInitAdapter failed! (" + numbers + ":2028)";
}

std::string xid_report(const std::string& report) {
    return "NVRM: Xid (PCI:0000:01:00): " + report;
}

/// Passes a log to driver_messages() in the format of /dev/kmsg, which has one record for each message.
Strings from_kmsg(const Strings& log) {
    std::string text;
    for (const std::string& message : log) {
        const auto lines = split(message, '\n');
        text += "3,700,9000000,-;" + join(Strings(lines.begin(), lines.end()), "\\x0a") + "\n";
    }
    return nvidia::driver_messages(text);
}

/// Passes a log to driver_messages() in the format of a dmesg that gives each line its own time.
Strings from_dmesg(const Strings& log) {
    std::string text;
    for (const std::string& message : log) {
        for (const std::string_view line : split(message, '\n')) {
            text += "[    9.000000] " + std::string(line) + "\n";
        }
    }
    return nvidia::driver_messages(text);
}

nvidia::Explanation explained(const Strings& log, const char* gpu = "01:00") {
    return nvidia::explain_log(from_kmsg(log), at(gpu), "the card")
        .value_or(nvidia::Explanation{{{"nothing"}, "nothing", "", ""}});
}

std::string last_error(const Strings& log, const char* gpu = "01:00") {
    return nvidia::last_driver_error(from_kmsg(log), at(gpu)).value_or("nothing");
}

/// Checks that each of `messages`, alone in a log, gives a finding with `code` whose message contains `phrase`.
void check_failures(Code code, const char* phrase, const Strings& messages, bool is_specific = true) {
    for (const std::string& message : messages) {
        INFO(message);
        const nvidia::Explanation explanation = explained({message});
        CHECK(explanation.finding.code.name == code.name);
        CHECK(contains(explanation.finding.message, phrase));
        CHECK(contains(explanation.finding.message, "the card"));
        CHECK(contains(explanation.finding.cause, from_kmsg({message}).at(0).substr(6, 20)));
        CHECK(explanation.is_specific == is_specific);
        CHECK(from_dmesg({message}) == from_kmsg({message}));
    }
}

} // namespace

TEST_CASE("a module that the kernel refuses is explained") {
    check_failures(codes::driver_missing, "does not fit the running kernel",
                   {"nvidia: Unknown symbol drm_open (err -2)",
                    "nvidia: disagrees about version of symbol module_layout",
                    "nvidia: version magic '6.1.0-17-amd64 SMP' should be '6.1.0-18-amd64 SMP'",
                    "module nvidia: .gnu.linkonce.this_module section size must match the kernel's built struct module "
                    "size at run time"});
    check_failures(codes::uvm_failed, "nvidia_uvm",
                   {"nvidia_uvm: Unknown symbol nvUvmInterfaceRephraseerGpu (err -2)",
                    "nvidia_uvm: disagrees about version of symbol nvUvmInterfaceRephraseerGpu"});
    check_failures(codes::secure_boot, "refused a module",
                   {rejected, "Loading of unsigned module is rejected",
                    "Lockdown: modprobe: unsigned module loading is restricted; see man kernel_lockdown.7"},
                   false);
}

TEST_CASE("a card that the module cannot take is explained") {
    const std::string bound = "NVRM: GPU 0000:01:00.0 is already bound to ";
    check_failures(codes::nouveau, "no CUDA", {bound + "nouveau.", bound + "nova-core.", bound + "NovaCore."});
    check_failures(codes::gpu_start_failed, "another driver took", {bound + "vfio-pci."});
    check_failures(codes::gpu_start_failed, "another driver took", {not_probed}, false);
    check_failures(codes::gpu_start_failed, "registers",
                   {"NVRM: request_mem_region failed for 16M @ 0xc0000000. This can\nNVRM: occur when a driver such as "
                    "rivatv is loaded and claims\nNVRM: ownership of the device's registers."});
    check_failures(
        codes::bar_unassigned, "BAR",
        {"NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\nNVRM: BAR1 is 0M @ 0x0 "
         "(PCI:0000:01:00.0)",
         "NVRM: This is a 64-bit BAR mapped above 4GB by the system\nNVRM: BIOS or the Linux kernel, but the "
         "PCI bridge\nNVRM: immediately upstream of this GPU does not define\nNVRM: a matching prefetchable "
         "memory window.",
         "NVRM: FATAL: Failed to re-allocate BAR1."});
    check_failures(codes::bar_unassigned, "BAR",
                   {"pci 0000:01:00.0: BAR 1: failed to assign [mem size 0x800000000 64bit pref]",
                    "pci 0000:01:00.0: BAR 1 [mem size 0x800000000 64bit pref]: failed to assign"},
                   false);
    check_failures(codes::gpu_lost, "fallen off the bus",
                   {gone_at_probe, xid_report("79, GPU has fallen off the bus."),
                    "NVRM: GPU 0000:01:00.0: GPU has fallen off the bus.", init_failure("0x23:0xf")});
    check_failures(codes::gpu_start_failed, "did not wake",
                   {"nvidia 0000:01:00.0: Unable to change power state from D3cold to D0, device inaccessible",
                    "pci 0000:01:00.0: can't change power state from D3cold to D0 (config space inaccessible)"});
}

TEST_CASE("a driver that does not suit the card is explained") {
    const std::string card = "GPU 0000:01:00.0 (PCI ID: 10de:2b85)\nNVRM: installed in this system ";
    check_failures(codes::driver_unsuitable, "needs NVIDIA's open",
                   {"NVRM: The NVIDIA " + card + "requires use of the NVIDIA open kernel modules."});
    check_failures(codes::driver_unsuitable, "needs NVIDIA's closed",
                   {"NVRM: The NVIDIA " + card +
                    "is not supported by open\nNVRM: nvidia.ko because it does not include the required GPU\nNVRM: "
                    "System Processor (GSP).\nNVRM: Please see the 'Open Linux Kernel Modules' and 'GSP\nNVRM: "
                    "Firmware' sections in the driver README."});
    check_failures(codes::driver_unsuitable, "is a vGPU",
                   {"NVRM: The NVIDIA v" + card + "is not supported by open\nNVRM: nvidia.ko."});
    check_failures(codes::driver_unsuitable, "does not support",
                   {"NVRM: The NVIDIA " + card + "is not supported by the\nNVRM: NVIDIA 550.163.01 driver release."});
    check_failures(codes::driver_unsuitable, "no longer supports",
                   {legacy_card, "NVRM: ignoring the legacy GPU 0000:01:00.0"});
    check_failures(codes::driver_unsuitable, "virtual function", {"NVRM: Ignoring probe for VF 0000:01:00.0 "});
    check_failures(codes::driver_mismatch, "a library",
                   {"NVRM: API mismatch: the client has the version 535.171.04, but\nNVRM: this kernel module has the "
                    "version 535.161.07.  Please\nNVRM: make sure that this kernel module and all NVIDIA driver\nNVRM: "
                    "components have the same version."});
    check_failures(codes::driver_mismatch, "another release",
                   {"NVRM: _kgspFwContainerVerifyVersion: GSP firmware image version mismatch: got version 570.86.15, "
                    "expected version 580.95.05"});
    check_failures(codes::driver_missing, "firmware file",
                   {"nvidia 0000:01:00.0: Direct firmware load for nvidia/580.95.05/gsp_ga10x.bin failed with error -2",
                    "nvidia 0000:01:00.0: firmware: failed to load nvidia/580.95.05/gsp_ga10x.bin (-2)",
                    "NVRM: RmFetchGspRmImages: No firmware image found", init_failure("0x61:0x56")});
}

TEST_CASE("a setting of the machine that stops the card is explained") {
    const Code code = codes::gpu_start_failed;
    const std::string gpu = "NVRM: GPU 0000:01:00.0: ";
    const std::string engine = "NVRM: GPU0 confComputeConstructEngine_IMPL: ";
    check_failures(code, "exclude", {gpu + "open() not permitted for excluded GPU-6a1b"});
    check_failures(code, "is in confidential mode", {engine + "CPU does not support confidential compute."});
    check_failures(code, "machine is confidential",
                   {engine + "GPU confidential compute capability is not enabled.",
                    engine + "GPU does not support confidential compute."});
    check_failures(code, "lacks power",
                   {gpu + "GPU does not have the necessary power cables connected.", init_failure("0x24:0x1c"),
                    xid_report("54, Auxiliary power is not connected")});
    check_failures(code, "interrupt",
                   {"NVRM: Can't find an IRQ for your NVIDIA card!\nNVRM: Please check your BIOS settings.",
                    gpu + "No interrupts of any type are available. Cannot use this GPU.",
                    gpu + "request_irq() failed (-22)", init_failure("0x11:0x45"), init_failure("0x11:0x46")});
    check_failures(code, "bounce buffer", {"nvidia 0000:01:00.0: swiotlb buffer is full (sz: 4096 bytes)"});
    check_failures(code, "cannot reach",
                   {"NVRM: 0000:01:00.0: DMA address not in addressable range of device (0x10000000000-0x10000000fff, "
                    "0x0-0xffffffffff)",
                    "NVRM: RmInitAdapter: Cannot configure the device for DMA"});
    check_failures(code, "IOMMU",
                   {"nvidia 0000:01:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000e address=0xfff00000]",
                    "DMAR: [DMA Read NO_PASID] Request device [01:00.0] fault addr 0xfff00000 [fault reason 0x06]"});
    check_failures(code, "out of memory", {init_failure("0x62:0x51"), "NVRM: failed to allocate memory"});
}

TEST_CASE("a card whose memory or firmware fails is explained") {
    const Code code = codes::gpu_start_failed;
    check_failures(codes::ecc_error, "uncorrectable",
                   {xid_report("140, An uncorrectable ECC error detected (possible firmware handling failure) DRAM:2"),
                    xid_report("48, An uncorrectable double bit error (DBE) has been detected on GPU"),
                    xid_report("95, pid=7, Uncontained: FBHUB. RST: Yes"), init_failure("0x25:0xb")});
    check_failures(codes::remap_failed, "bad memory",
                   {xid_report("64, Dynamic Page Retirement: Fatal error, unable to retire page")});
    check_failures(code, "the memory of", {init_failure("0x25:0x47")});
    check_failures(code, "did not boot",
                   {xid_report("143, Error status 0x65 while polling for FSP boot complete, 0x13, 0x56"),
                    "NVRM: failed to wait for bar firewall to lower",
                    "NVRM: GPU0 kgspWaitForGfwBootOk_TU102: failed to wait for GFW boot complete: 0x65",
                    "NVRM: FSP response reported error. Task ID: 0x1 Command type: 0x14 Error code: 0xd9",
                    "NVRM: Fatal GSP-FMC Error: version=0x1, partition=0x1, error code=0x827",
                    "NVRM: s_executeBooterUcode_TU102: Booter failed with non-zero error code: 0xb",
                    init_failure("0x62:0x7f")});
    check_failures(code, "did not answer",
                   {xid_report("119, Timeout after 6s of waiting for RPC response from GPU0 GSP!")});
    check_failures(code, "GSP firmware of the card failed", {xid_report("120, GSP task exception: load access fault")});
    check_failures(code, "needs a reset", {wpr2, init_failure("0x62:0x62")});
    check_failures(code, "video BIOS",
                   {"NVRM: GPU 0000:01:00.0: Failed to copy vbios to system memory.", init_failure("0x30:0xffff"),
                    init_failure("0x31:0x61")});
}

TEST_CASE("a failure with no known cause is not specific") {
    check_failures(codes::gpu_start_failed, "could not start",
                   {init_failure("0x23:0x56"), init_failure("0x99:0x99"), init_failure("what"),
                    "NVRM: GPU 0000:01:00.0: rm_init_adapter failed, device minor number 0",
                    "NVRM: pci_enable_device failed, aborting", "nvidia: probe of 0000:01:00.0 failed with error -1",
                    "nvidia 0000:01:00.0: probe with driver nvidia failed with error -1", xid_report("62, 325330d6")},
                   false);
    check_failures(codes::driver_unsuitable, "does not support", {init_failure("0x22:0x56")}, false);
    CHECK(explained({init_failure("0x62:0x65")}).finding.cause ==
          "the driver says \"GPU 0000:01:00.0: RmInitAdapter failed! (0x62:0x65:2028)\": it was starting the GSP "
          "firmware, and failed because of a time-out");
    CHECK(explained({init_failure("0x99:0x65")}).finding.cause.ends_with(":2028)\""));
    CHECK(explained({xid_report("62, 325330d6")}).finding.cause.ends_with("has halted"));
}

TEST_CASE("a cause is preferred to the failures that follow from it") {
    const Strings log{module_loaded,
                      xid_report("119, Timeout after 6s"),
                      init_failure("0x62:0x65"),
                      wpr2,
                      init_failure("0x62:0x40"),
                      "NVRM: GPU 0000:01:00.0: rm_init_adapter failed, device minor number 0"};
    CHECK(explained(log).finding.cause == "the driver says \"Xid (PCI:0000:01:00): 119, Timeout after 6s\"");
    CHECK(last_error(log) == init_failure("0x62:0x40"));
}

TEST_CASE("a healthy log explains nothing") {
    const char* no_log_firmware =
        "nvidia 0000:01:00.0: Direct firmware load for nvidia/580.95.05/gsp_log_ga10x.bin failed with error -2";
    const Strings log{"nvidia: loading out-of-tree module taints kernel.",
                      "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
                      module_starts,
                      "nvidia 0000:01:00.0: enabling device (0000 -> 0002)",
                      "nvidia 0000:01:00.0: vgaarb: VGA decodes changed: olddecodes=io+mem,decodes=none:owns=none",
                      module_loaded,
                      no_log_firmware,
                      "NVRM: gpuClearFbhubPoisonIntrForBug2924523_GA100: FBHUB Interrupt detected. Clearing it.",
                      "NVRM: GPU 0000:01:00.0: Failed to enable MSI; falling back to PCIe virtual-wire interrupts.",
                      "nvidia-uvm: Loaded the UVM driver, major device number 509.",
                      rejected,
                      "NVRM: GPU at PCI:0000:01:00: GPU-6a1b",
                      "NVRM: GPU Board Serial Number: 1320000000000",
                      xid_report("13, pid=7, Graphics Exception"),
                      xid_report("45, pid=7, Ch 00000008"),
                      xid_report("63, Row Remapper: New row marked for remapping, reset gpu to activate.")};
    CHECK(explained(log).finding.message == "nothing");
    CHECK(last_error(log) == "nothing");
    CHECK(explained({}).finding.message == "nothing");
}

TEST_CASE("one card's failure never explains another's") {
    const Strings log{module_loaded, wpr2, init_failure("0x62:0x40", "02"), init_failure("0x22:0x56"),
                      "NVRM: nvAssertFailedNoLog: Assertion failed: 0 @ osapi.c:1"};
    CHECK(contains(explained(log, "02:00").finding.message, "needs a reset"));
    CHECK_FALSE(explained(log).is_specific);
    CHECK(explained(log, "03:00").finding.message == "nothing");
    CHECK(last_error(log, "03:00") == "nothing");

    const Strings mixed{module_starts, legacy_card, "nvidia 0000:02:00.0: enabling device (0000 -> 0002)",
                        "NVRM: ignoring the legacy GPU 0000:01:00.0", module_loaded};
    CHECK(explained(mixed).finding.cause.ends_with("580.xx Legacy drivers.\""));
    CHECK(explained(mixed, "02:00").finding.message == "nothing");
    CHECK(explained({"NVRM: GPU 0000:02:00.0 is already bound to vfio-pci.", not_probed, module_loaded})
              .finding.message == "nothing");
}

TEST_CASE("only the last attempt to load the module counts") {
    const std::string gave_up = "NVRM: None of the NVIDIA devices were initialized.";
    CHECK(explained({module_loaded, xid_report("79, gone"), module_loaded}).finding.message == "nothing");
    CHECK(explained({rejected, "nvidia: Unknown symbol drm_open (err -2)", module_loaded}).finding.message ==
          "nothing");
    CHECK(explained({gone_at_probe, gave_up, module_loaded}).finding.message == "nothing");
    CHECK(explained({module_starts, gone_at_probe, module_loaded, module_starts, module_loaded}).finding.message ==
          "nothing");
    CHECK(last_error({module_loaded, init_failure("0x62:0x65"), module_loaded}) == "nothing");
    // The module loads for the sake of another card, after this one has failed.
    CHECK(explained({module_starts, gone_at_probe, module_loaded}).finding.code == codes::gpu_lost);
    CHECK(explained({module_starts, gone_at_probe, gave_up}).finding.code == codes::gpu_lost);
    CHECK(explained({module_loaded, "nvidia-nvlink: Unregistered Nvlink Core, major device number 511", rejected})
              .finding.code == codes::secure_boot);
}

TEST_CASE("the driver's last error is about the card, or else about no particular card") {
    const std::string unknown = "NVRM: GPU 0000:01:00.0: something new has gone wrong";
    CHECK(last_error({module_starts, "NVRM: No NVIDIA GPU found."}) == "NVRM: No NVIDIA GPU found.");
    CHECK(explained({module_starts, "NVRM: No NVIDIA GPU found."}).finding.message == "nothing");
    CHECK(last_error({unknown, "nvidia: probe of 0000:01:00.0 failed with error -1",
                      "NVRM: None of the NVIDIA devices were initialized."}) == unknown);
}

TEST_CASE("each card keeps its cause through thousands of retries") {
    Strings log{module_starts, module_loaded};
    for (int retry = 0; retry < 1000; ++retry) {
        if (retry == 500) {
            log.emplace_back("NVRM: kgspWaitForGfwBootOk_TU102: failed to wait for GFW boot complete: 0x65");
        }
        log.insert(log.end(), {wpr2, init_failure("0x62:0x40"), wpr2, init_failure("0x62:0x40", "02")});
    }
    CHECK(contains(explained(log).finding.message, "did not boot"));
    CHECK(contains(explained(log, "02:00").finding.message, "needs a reset"));
}

} // namespace gpuvm::test
