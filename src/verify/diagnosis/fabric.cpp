#include "verify/diagnosis/fabric.hpp"

#include "gpuvm/verify/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>

// The sets of GPUs and switches that a guest may have are those of "Full Passthrough Virtualization Model" in NVIDIA's
// Fabric Manager guide.
namespace gpuvm {
namespace {

using nvidia::Board;
using protocol::FabricManager;

constexpr std::size_t gpus_of_a_board = 8;
constexpr const char* turn_nvlink_off = "put 'options nvidia NVreg_NvLinkDisable=1' in a file in the tested machine's "
                                        "/etc/modprobe.d, rebuild the initramfs, and reboot";

std::string start_fabric_manager_fix(const GuestFacts& facts, Board board) {
    const auto& version = facts.system.modules.version;
    const std::string which = "nvidia-fabricmanager in the driver's own version" + (version ? ", " + *version : "");
    const std::string helpers =
        board == Board::nvswitch_blackwell
            ? "; on this board the fabric manager also needs nvlsm and the kernel module ib_umad"
            : "";
    switch (facts.system.fabric_manager) {
    case FabricManager::running:
        return "the fabric manager is running, but has not set the GPUs up; read /var/log/fabricmanager.log on the "
               "tested machine" +
               helpers;
    case FabricManager::installed:
        return "start " + which + helpers +
               "; to see on the tested machine why it is not running, run: journalctl -u nvidia-fabricmanager";
    case FabricManager::absent:
        break;
    }
    return with_prepare_command(facts, "install and start " + which + helpers);
}

std::string whole_board_fix(const GuestFacts& facts, Board board) {
    if (board == Board::nvswitch_blackwell) {
        return std::string("give the guest all GPUs of the board, and its ConnectX management functions") +
               (facts.is_domain ? ", which the --with option of gpuvm attach adds" : "");
    }
    return facts.is_domain ? "attach all GPUs of the board, which also attaches its NVSwitches"
                           : "give the tested machine all GPUs and NVSwitches of the board";
}

std::string fabric_fix(const GuestFacts& facts, const BoardParts& share) {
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
        return (is_too_little ? whole_board_fix(facts, share.board) + "; then " : "") +
               start_fabric_manager_fix(facts, share.board);
    }
    if (share.board == Board::none) {
        return "if the GPU is on a board with NVSwitches, " + start_fabric_manager_fix(facts, share.board) +
               "; to use a single GPU of such a board, " + turn_nvlink_off;
    }
    if (facts.system.modules.nvlink_disabled) {
        return "NVLink is already turned off, so shut the tested machine down and start it again, which resets the "
               "GPU; or " +
               whole_board_fix(facts, share.board);
    }
    return share.gpus == 1 ? std::string("a single GPU of this board must run without NVLink: ") + turn_nvlink_off
                           : whole_board_fix(facts, share.board) + "; or, to run without NVLink, " + turn_nvlink_off;
}

} // namespace

std::size_t BoardParts::all_switches() const {
    return board == Board::nvswitch_hopper ? 4 : 6;
}

bool BoardParts::reaches_switches() const {
    // With a single GPU, a ConnectX function is only a network card, since no fabric serves one GPU.
    return board == Board::nvswitch_blackwell ? connectx_functions > 0 && gpus > 1 : switches > 0;
}

BoardParts count_board_parts(const GuestFacts& facts) {
    BoardParts share;
    for (const protocol::GuestDevice& device : facts.system.pci) {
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

Finding diagnose_fabric(const GuestFacts& facts, const std::string& error) {
    const auto is_confidential = [](const protocol::ManagedGpu& gpu) {
        const auto mode = gpu.settings.find(metric::confidential_mode.name);
        return mode != gpu.settings.end() && mode->second != "off";
    };
    if (std::ranges::any_of(facts.management.gpus, is_confidential)) {
        return {codes::fabric_not_ready, "the GPUs are not ready for work",
                error + "; the GPUs are in confidential mode, and accept no work until they are marked as ready",
                "attest the GPUs, and then mark them as ready; as root on the tested machine, run: nvidia-smi "
                "conf-compute -srs 1"};
    }
    const BoardParts share = count_board_parts(facts);
    std::string cause = error;
    if (share.board == Board::nvswitch_blackwell) {
        cause += fmt::format("; the tested machine has {} of the board's {} GPUs, and {} ConnectX functions",
                             share.gpus, gpus_of_a_board, share.connectx_functions);
    } else if (share.board != Board::rack) {
        cause += share.gpus > 0
                     ? fmt::format("; GPUs of an NVSwitch board on the tested machine's PCI bus: {}", share.gpus)
                     : "";
        cause += fmt::format("; NVSwitches on the tested machine's PCI bus: {}", share.switches);
    }
    return {codes::fabric_not_ready, "the NVLink fabric is not ready", cause, fabric_fix(facts, share)};
}

Duration fabric_wait_limit(const GuestFacts& facts, Duration limit) {
    // gpuvm always waits a little, since it cannot see a fabric manager that is outside the machine or is restarting.
    constexpr Duration short_wait = std::chrono::seconds(10);
    const BoardParts share = count_board_parts(facts);
    const FabricManager manager = facts.system.fabric_manager;
    const bool is_booting = std::chrono::seconds(facts.system.uptime_s) < limit;
    const bool is_expected =
        share.board == Board::rack || (share.reaches_switches() && manager == FabricManager::installed);
    return manager == FabricManager::running || (is_booting && is_expected) ? limit : std::min(limit, short_wait);
}

} // namespace gpuvm
