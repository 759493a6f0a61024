#include "gpuvm/nvidia/xids.hpp"

#include "gpuvm/base/text.hpp"

#include <algorithm>
#include <array>

namespace gpuvm::nvidia {
namespace {

// The numbers and their recovery actions are from NVIDIA's Xid catalogue (docs.nvidia.com/deploy/xid-errors), in the
// copy of October 2025 in leptonai/gpud. Numbers that only older cards log are from nverror.h in NVIDIA's
// open-gpu-kernel-modules.
//
// Most errors that a reset cures count as `fault` and not as `lasting_fault`. The driver does not log the reset, so
// the old message would fail a card that works again. The exceptions are uncorrectable memory errors and a lost card.

constexpr std::string_view debug_program = "find the bug in the program that caused it, such as with compute-sanitizer";
constexpr std::string_view no_action = "nothing needs to be done";
constexpr std::string_view run_again = "run the work again; if the error returns, try another driver release, and then "
                                       "report the card to its vendor";
constexpr std::string_view reset_gpu = "reset the GPU or restart the machine; if the error returns, take the card out "
                                       "of service";
constexpr std::string_view reset_firmware = "reset the GPU or restart the machine; if the error returns, update the "
                                            "driver and the card's firmware";
constexpr std::string_view reset_when_idle = "reset the GPU or restart the machine when it is idle";
constexpr std::string_view return_to_vendor = "take the card out of service, and report it to its vendor";
constexpr std::string_view check_pcie =
    "if the error returns, reseat the card and its riser, and test the host's memory";
constexpr std::string_view check_nvlink =
    "reset all GPUs that share the links; if the error returns, reseat the bridge "
    "or report the board to its vendor";

constexpr std::string_view copy_error = "a copy engine failed";
constexpr std::string_view video_error = "a video or image engine failed";
constexpr std::string_view display_error = "the display engine failed";

/// The Xids from `first` to `last`, which share one meaning.
struct XidRange {
    std::int64_t first;
    std::int64_t last;
    XidKind kind;
    std::string_view meaning;
    std::string_view fix;
};

constexpr XidRange nvlink5_errors{144, 150, XidKind::fault, "an NVLink had an error", check_nvlink};
constexpr std::int64_t recovery_action_changed = 154;

constexpr auto xid_catalogue = [] {
    using enum XidKind;
    return std::to_array<XidRange>({
        {8, 8, fault, "the GPU stopped working on a program's commands", run_again},
        {11, 11, program, "a program sent invalid commands", debug_program},
        {13, 13, program, "a program's kernel hit an exception, such as a bad address or instruction", debug_program},
        {14, 14, notice, "a test reported a simulated error", no_action},
        {16, 16, fault, display_error, run_again},
        {19, 19, fault, display_error, run_again},
        {20, 22, fault, video_error, run_again},
        {23, 23, notice, "the logging of errors was turned on", no_action},
        {25, 25, program, "a program sent invalid commands", debug_program},
        {27, 29, fault, video_error, run_again},
        {31, 31, program, "a program used an address that is not mapped", debug_program},
        {32, 32, fault, "commands were invalid or damaged when they reached the GPU", check_pcie},
        {34, 36, fault, video_error, run_again},
        {37, 37, program, "a program asked for something that the GPU's firmware lacks", debug_program},
        {38, 38, fault, "the firmware that switches between programs timed out", run_again},
        {39, 41, fault, copy_error, run_again},
        {42, 42, fault, video_error, run_again},
        {43, 43, program, "the driver stopped a program after that program's own error", debug_program},
        {44, 44, fault, "the GPU failed while it switched between programs", run_again},
        {45, 45, notice, "the driver cleaned up after a program that was killed, or after another error",
         "nothing needs to be done, unless another Xid came with it"},
        {46, 46, fault, "the GPU timed out and stopped working", reset_gpu},
        {47, 47, fault, video_error, run_again},
        {48, 48, lasting_fault, "the GPU's memory had an uncorrectable error", reset_gpu},
        {54, 54, fault, "the card's extra power is not connected", "connect all of the card's power cables"},
        {56, 56, fault, display_error, run_again},
        {57, 58, fault, "the interface to the GPU's memory failed", reset_gpu},
        {59, 59, fault, "the GPU's power controller had an error", reset_firmware},
        {60, 60, fault, "the GPU's security processor had an error", run_again},
        {61, 61, fault, "the GPU's power controller hit a breakpoint", reset_firmware},
        {62, 62, fault, "the GPU's power controller has halted", reset_firmware},
        {63, 63, remap_pending, "the GPU has marked bad memory to be retired", reset_when_idle},
        {64, 64, permanent_fault, "the GPU could not retire bad memory", return_to_vendor},
        {65, 65, fault, video_error, run_again},
        {66, 67, fault, "the GPU refused an access by the driver", run_again},
        {68, 68, fault, video_error, run_again},
        {69, 69, program, "a program sent a command that the graphics engine rejects", debug_program},
        {70, 72, fault, copy_error, run_again},
        {73, 73, fault, video_error, run_again},
        {74, 74, fault, "an NVLink had an error", check_nvlink},
        {75, 77, fault, copy_error, run_again},
        {78, 78, fault, "a vGPU could not start",
         "install vGPU drivers of matching releases in the host and the guest"},
        {79, 79, lasting_fault, "the GPU has fallen off the bus",
         "turn the host off and on, and check the card's power, cooling and seating"},
        {80, 80, fault, "data was damaged on its way to the GPU", check_pcie},
        {81, 81, fault, display_error, run_again},
        {82, 84, fault, video_error, run_again},
        {85, 85, fault, copy_error, run_again},
        {86, 86, fault, video_error, run_again},
        {87, 87, notice, "the driver made a telemetry report", no_action},
        {88, 89, fault, video_error, run_again},
        {90, 90, fault, "the GPU's level 2 cache had an error", reset_gpu},
        {92, 92, fault, "the GPU corrects memory errors at a high rate",
         "if the error returns, report the card to its vendor"},
        {93, 93, notice, "the card's InfoROM is being written more often than it should be", no_action},
        {94, 94, fault, "an uncorrectable memory error stopped one program", reset_when_idle},
        {95, 95, lasting_fault, "an uncorrectable memory error may have reached every program", reset_gpu},
        {96, 105, fault, video_error, run_again},
        {106, 107, notice, "the server's management controller asked for a test message", no_action},
        {108, 108, program, "a program used a bad address of another GPU", debug_program},
        {109, 109, fault, "the GPU timed out while it switched between programs", reset_firmware},
        {110, 110, fault, "the GPU found a security fault, and has locked itself",
         "undo recent changes to the hardware, and turn the host off and on"},
        {111, 118, fault, display_error, run_again},
        {119, 119, fault, "the GPU's GSP firmware did not answer in time", reset_firmware},
        {120, 120, fault, "the GPU's GSP firmware had an error", reset_firmware},
        {121, 121, notice, "the link between the CPU and the GPU corrected an error", no_action},
        {122, 125, fault, "the card's flash memory or its InfoROM had an error", reset_gpu},
        {126, 135, fault, copy_error, run_again},
        {136, 136, fault, "an NVLink could not be trained", check_nvlink},
        {137, 137, program, "a program made a forbidden access to another GPU", debug_program},
        {139, 139, fault, video_error, run_again},
        {140, 140, lasting_fault, "the GPU had an uncorrectable memory error that its firmware could not handle",
         reset_gpu},
        {141, 141, program, "a program's work on CUDA's fast path failed", debug_program},
        {142, 142, fault, video_error, run_again},
        {143, 143, fault, "the GPU's firmware did not start", reset_gpu},
        nvlink5_errors,
        {151, 151, fault, "the keys for confidential computing could not be renewed", "restart the machine"},
        {152, 153, fault, "the deep-learning accelerator beside the GPU failed", run_again},
        {154, 154, fault, "the driver asks for a recovery action after another error", reset_gpu},
        {155, 155, fault, "software took an NVLink down", check_nvlink},
        {156, 156, remap_pending, "the GPU has marked a faulty unit to be retired", reset_when_idle},
        {157, 157, permanent_fault, "the GPU could not retire a faulty unit", return_to_vendor},
        {158, 158, fault, "the GPU had a fatal time-out", reset_gpu},
        {159, 159, fault, "a request on the link between the CPU and the GPU failed", run_again},
        {160, 160, remap_pending, "the GPU has marked a memory channel to be retired", reset_when_idle},
        {161, 161, permanent_fault, "the GPU could not retire a memory channel", return_to_vendor},
        {162, 163, notice, "the GPU's power smoothing was turned on or off", no_action},
        {164, 165, notice, "the GPU's power smoothing is near or at the end of its life", no_action},
        {166, 166, fault, "an NVLink carried confidential data before its encryption was set up", check_nvlink},
        {167, 167, fault, "the GPU's PCIe link had a fatal time-out", reset_gpu},
        {168, 168, fault, "the GPU has less memory, after errors in its firmware's own region", reset_gpu},
        {169, 169, fault, "the GPU's security processor has halted", reset_firmware},
        {170, 170, fault, "an encrypted NVLink had an error", check_nvlink},
        {171, 171, fault, "an uncorrectable error was in the GPU's DRAM", reset_gpu},
        {172, 172, fault, "an uncorrectable error was in the GPU's SRAM", reset_gpu},
    });
}();

} // namespace

Xid look_up_xid(std::int64_t number) {
    const auto* range = std::ranges::lower_bound(xid_catalogue, number, {}, &XidRange::last);
    if (range == xid_catalogue.end() || number < range->first) {
        return {number, XidKind::fault, "the driver reported an error that gpuvm does not know",
                "look the number up in NVIDIA's Xid catalogue; if the error returns, reset the GPU"};
    }
    return {number, range->kind, range->meaning, range->fix};
}

bool is_recovery_notice(const LoggedXid& logged) {
    return logged.number == recovery_action_changed && contains(logged.message, " to 0x0 (");
}

Xid classify_logged_xid(const LoggedXid& logged) {
    const std::int64_t number = logged.number;
    // Xid 154 reads like "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
    if (is_recovery_notice(logged)) {
        return {number, XidKind::notice, "the GPU needs no recovery action any more", no_action};
    }
    if (number == recovery_action_changed && contains(logged.message, " to 0x4 (")) {
        return {number, XidKind::remap_pending, "the GPU can finish its work, and then needs a reset", reset_when_idle};
    }
    // If a non-fatal NVLink error does need an action, the driver also logs Xid 154.
    if (number >= nvlink5_errors.first && number <= nvlink5_errors.last && contains(logged.message, " Nonfatal ")) {
        return {number, XidKind::notice, "an NVLink had an error that is not fatal", no_action};
    }
    return look_up_xid(number);
}

} // namespace gpuvm::nvidia
