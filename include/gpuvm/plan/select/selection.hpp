#pragma once

#include "gpuvm/domain/edit.hpp"
#include "gpuvm/host/host.hpp"

#include <variant>

namespace gpuvm {

/// A device as the user named it.
using Selector = std::variant<PciAddress, PciId>;

/// Throws `bad-address`.
[[nodiscard]] Selector parse_selector(std::string_view text);

/// The devices that a command names.
struct Selectors {
    std::vector<Selector> gpus = {};
    /// By --with.
    std::vector<Selector> companions = {};
    /// A whole board comes without its NVSwitches.
    bool no_switches = false;

    [[nodiscard]] bool empty() const { return gpus.empty() && companions.empty(); }
};

/// Those devices on a host, each once.
struct Selection {
    std::vector<Card> cards;
    std::vector<PciAddress> companions;
    /// The NVSwitches that come along unasked.
    std::vector<PciAddress> switches = {};

    [[nodiscard]] std::vector<PciAddress> gpus() const;
    [[nodiscard]] std::vector<PciAddress> functions() const;
    [[nodiscard]] std::vector<PciAddress> together_with(std::vector<PciAddress> present) const;
    /// A guest slot for each card, and one for the companions of each host slot.
    [[nodiscard]] std::vector<Assignment> assignments(const Host& host) const;
};

/// These throw `unknown-device`, `ambiguous-device` or `wrong-device`.
[[nodiscard]] Card select_card(const Host& host, const Selector& selector);
/// `present` are the domain's devices so far, which count towards a whole board.
[[nodiscard]] Selection select(const Host& host, const Selectors& selectors,
                               const std::vector<PciAddress>& present = {});

} // namespace gpuvm
