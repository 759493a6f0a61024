#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/nvidia/cards.hpp"
#include "gpuvm/verify/guest_facts.hpp"

/// Diagnoses CUDA's error 802, which means that the GPUs are waiting for their NVLink fabric.
namespace gpuvm {

/// The parts of an NVSwitch board that the tested machine has.
struct BoardParts {
    nvidia::Board board = nvidia::Board::none;
    std::size_t gpus = 0;
    /// The number of NVSwitches that are PCI devices.
    std::size_t switches = 0;
    /// Blackwell's switches are managed through network functions of a ConnectX chip.
    std::size_t connectx_functions = 0;

    /// Returns how many NVSwitches a whole board has on the PCI bus.
    [[nodiscard]] std::size_t all_switches() const;
    [[nodiscard]] bool has_all_switches() const { return switches >= all_switches(); }
    /// Whether a fabric manager in this machine could reach any switch.
    [[nodiscard]] bool reaches_switches() const;
};

[[nodiscard]] BoardParts count_board_parts(const GuestFacts& facts);

/// Returns a finding whose fix suits the board, and the parts of it that the machine has. `error` is CUDA's message.
[[nodiscard]] Finding diagnose_fabric(const GuestFacts& facts, const std::string& error);

/// Returns how long to wait for the fabric, counted from the first error. It is at most `limit`.
[[nodiscard]] Duration fabric_wait_limit(const GuestFacts& facts, Duration limit);

} // namespace gpuvm
