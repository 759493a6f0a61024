#pragma once

#include "gpuvm/domain/edit/edit.hpp"
#include "gpuvm/host/host.hpp"

#include <variant>

/// Resolves the devices that the user names on the command line to cards and other devices of the host.
namespace gpuvm {

/// A device as the user named it.
using Selector = std::variant<PciAddress, PciId>;

/// Parses a PCI address or a PCI ID. Throws `bad-address`.
[[nodiscard]] Selector parse_selector(std::string_view text);

/// The devices that a command names.
struct Selectors {
    std::vector<Selector> gpus = {};
    /// The other devices, such as NICs, that --with names.
    std::vector<Selector> companions = {};
    /// Whether a whole board is taken without its NVSwitches (--no-switches).
    bool no_switches = false;

    [[nodiscard]] bool empty() const { return gpus.empty() && companions.empty(); }
};

/// The host devices that a command's selectors resolve to, each listed once.
struct Selection {
    std::vector<Card> cards;
    std::vector<PciAddress> companions;
    /// The NVSwitches that are added automatically, because the domain gets all GPUs of their board.
    std::vector<PciAddress> switches = {};

    [[nodiscard]] std::vector<PciAddress> gpus() const;
    [[nodiscard]] std::vector<PciAddress> functions() const;
    /// Returns `present`, followed by all the functions of this selection.
    [[nodiscard]] std::vector<PciAddress> appended_to(std::vector<PciAddress> present) const;
    /// Groups the functions into guest slots: one for each card, and one for the other devices of each host slot.
    [[nodiscard]] std::vector<Assignment> assignments(const Host& host) const;
};

/// Returns the card that a selector names. Throws `unknown-device`, `ambiguous-device` or `wrong-device`.
[[nodiscard]] Card select_card(const Host& host, const Selector& selector);
/// Resolves all selectors. `present` are the devices that the domain has already, which count towards a whole board.
/// Throws `unknown-device`, `ambiguous-device` or `wrong-device`.
[[nodiscard]] Selection select(const Host& host, const Selectors& selectors,
                               const std::vector<PciAddress>& present = {});

} // namespace gpuvm
