#include "verify/diagnosis/fabric.hpp"

#include <fmt/core.h>

#include <algorithm>

// The shapes that a guest may have are those of "Full Passthrough Virtualization Model" in NVIDIA's Fabric Manager
// guide.
namespace gpuvm {
namespace {

using nvidia::Board;
using protocol::FabricManager;

constexpr std::size_t gpus_of_a_board = 8;
constexpr const char* turn_nvlink_off =
    "put 'options nvidia NVreg_NvLinkDisable=1' in /etc/modprobe.d there, rebuild the initramfs, and reboot";

std::string start_manager(const GuestFacts& survey, Board board) {
    const auto& version = survey.system.modules.version;
    const std::string which = "nvidia-fabricmanager in the driver's own version" + (version ? ", " + *version : "");
    const std::string helpers = board == Board::nvswitch_blackwell ? "; it needs nvlsm, and the module ib_umad" : "";
    switch (survey.system.fabric_manager) {
    case FabricManager::running:
        return "the fabric manager runs, and has not set the GPUs up; see /var/log/fabricmanager.log there" + helpers;
    case FabricManager::installed:
        return "start " + which + helpers + "; 'journalctl -u nvidia-fabricmanager' says why it does not run";
    case FabricManager::absent:
        break;
    }
    return "install and start " + which + helpers + (survey.is_domain ? "; 'gpuvm prepare' does that" : "");
}

std::string pass_whole_board(const GuestFacts& survey, Board board) {
    if (board == Board::nvswitch_blackwell) {
        return std::string("give the guest all GPUs of the board, and its ConnectX management functions") +
               (survey.is_domain ? " with 'gpuvm attach --with'" : "");
    }
    return survey.is_domain ? "attach all GPUs of the board, which brings its NVSwitches"
                            : "give this machine all GPUs and NVSwitches of the board";
}

std::string fabric_fix(const GuestFacts& survey, const BoardShare& share) {
    if (share.board == Board::rack) {
        return "the fabric manager runs on the rack's switch trays; check it there, and the cables of this tray";
    }
    if (share.reaches_switches()) {
        // Only the boards before Hopper can be divided, with three switches for each four GPUs.
        const bool is_too_little =
            share.board == Board::nvswitch_ampere
                ? share.switches < share.gpus * 3 / 4
                : share.board != Board::none && (share.gpus < gpus_of_a_board ||
                                                 (share.board == Board::nvswitch_hopper && !share.has_all_switches()));
        return (is_too_little ? pass_whole_board(survey, share.board) + "; then " : "") +
               start_manager(survey, share.board);
    }
    if (share.board == Board::none) {
        return "if the GPU is on a board with NVSwitches, " + start_manager(survey, share.board) +
               "; for one such GPU alone, " + turn_nvlink_off;
    }
    if (survey.system.modules.nvlink_disabled) {
        return "NVLink is off already, so shut the machine down and start it again, which resets the GPU; or " +
               pass_whole_board(survey, share.board);
    }
    return share.gpus == 1 ? std::string("a GPU alone runs without NVLink: ") + turn_nvlink_off
                           : pass_whole_board(survey, share.board) + "; or, to run without NVLink, " + turn_nvlink_off;
}

} // namespace

std::size_t BoardShare::all_switches() const {
    return board == Board::nvswitch_hopper ? 4 : 6;
}

bool BoardShare::reaches_switches() const {
    // A lone GPU's ConnectX is its network card, since no fabric serves one GPU.
    return board == Board::nvswitch_blackwell ? connectx_functions > 0 && gpus > 1 : switches > 0;
}

BoardShare board_share_of(const GuestFacts& survey) {
    BoardShare share;
    for (const protocol::GuestDevice& device : survey.system.pci) {
        const PciIdentity& identity = device.identity;
        if (device.is_on_vfio()) {
            continue;
        }
        if (identity.is_nvidia_gpu() && nvidia::board_of(identity.id) != Board::none) {
            share.board = nvidia::board_of(identity.id);
            ++share.gpus;
        }
        share.switches += identity.is_nvswitch() ? 1U : 0U;
        share.connectx_functions += identity.is_connectx() ? 1U : 0U;
    }
    return share;
}

Finding diagnose_fabric(const GuestFacts& survey, const std::string& error) {
    const auto is_confidential = [](const protocol::ManagedGpu& gpu) {
        const auto mode = gpu.settings.find("confidential_mode");
        return mode != gpu.settings.end() && mode->second != "off";
    };
    if (std::ranges::any_of(survey.management.gpus, is_confidential)) {
        return {codes::fabric_not_ready, "the GPUs are not ready for work",
                error + "; they are in confidential mode, and take no work until they are marked as ready",
                "attest them, and then run 'nvidia-smi conf-compute -srs 1' there as root"};
    }
    const BoardShare share = board_share_of(survey);
    std::string cause = error;
    if (share.board == Board::nvswitch_blackwell) {
        cause += fmt::format("; that machine has {} of the board's {} GPUs, and {} ConnectX functions", share.gpus,
                             gpus_of_a_board, share.connectx_functions);
    } else if (share.board != Board::rack) {
        cause += share.gpus > 0 ? fmt::format("; GPUs of an NVSwitch board on that machine's bus: {}", share.gpus) : "";
        cause += fmt::format("; NVSwitches on that machine's bus: {}", share.switches);
    }
    return {codes::fabric_not_ready, "the NVLink fabric is not ready", cause, fabric_fix(survey, share)};
}

Duration time_for_fabric(const GuestFacts& survey, Duration limit) {
    // A fabric manager outside the machine, or one that is restarting, cannot be seen.
    constexpr Duration without_a_sign = std::chrono::seconds(10);
    const BoardShare share = board_share_of(survey);
    const FabricManager manager = survey.system.fabric_manager;
    const bool is_booting = std::chrono::seconds(survey.system.uptime_s) < limit;
    const bool is_expected =
        share.board == Board::rack || (share.reaches_switches() && manager == FabricManager::installed);
    return manager == FabricManager::running || (is_booting && is_expected) ? limit : std::min(limit, without_a_sign);
}

} // namespace gpuvm
