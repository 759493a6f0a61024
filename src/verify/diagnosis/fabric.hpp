#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/nvidia/cards.hpp"
#include "gpuvm/verify/guest_facts.hpp"

/// CUDA's error 802: the GPUs wait for their NVLink fabric.
namespace gpuvm {

/// What a machine has of a board with NVSwitches.
struct BoardParts {
    nvidia::Board board = nvidia::Board::none;
    std::size_t gpus = 0;
    /// Those that are PCI devices.
    std::size_t switches = 0;
    /// Blackwell's switches are managed through network functions of a ConnectX chip.
    std::size_t connectx_functions = 0;

    /// How many PCI switches a whole board has.
    [[nodiscard]] std::size_t all_switches() const;
    [[nodiscard]] bool has_all_switches() const { return switches >= all_switches(); }
    /// Whether a fabric manager in this machine could reach any switch.
    [[nodiscard]] bool reaches_switches() const;
};

[[nodiscard]] BoardParts count_board_parts(const GuestFacts& facts);

/// Advice that fits the board, and what the machine has of it. `error` is CUDA's.
[[nodiscard]] Finding diagnose_fabric(const GuestFacts& facts, const std::string& error);

/// How long it is worth waiting for the fabric, counted from the first error. It is at most `limit`.
[[nodiscard]] Duration fabric_wait_limit(const GuestFacts& facts, Duration limit);

} // namespace gpuvm
