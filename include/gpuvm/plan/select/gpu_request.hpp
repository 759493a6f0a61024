#pragma once

#include "gpuvm/plan/select/capabilities.hpp"

#include <set>

namespace gpuvm {

/// Cards by their address, of any vendor.
struct Pool {
    std::string name;
    std::vector<PciAddress> cards;
};

/// The cards that a command asks for without naming them.
struct GpuRequest {
    std::size_t count = 1;
    /// Whole words of a card's name, or its PCI ID.
    std::optional<std::string> model = {};
    std::uint64_t memory = 0;
    std::set<protocol::Feature> features = {};
    bool p2p = false;
    /// Without one, all of NVIDIA's.
    std::optional<Pool> pool = {};

    /// Adds a value of --needs. Throws `usage`.
    void need(std::string_view name);

    [[nodiscard]] bool covers(const Card& card, const PciDevice& gpu) const;
    /// Such as "lacks tensor". Empty if the card will do.
    [[nodiscard]] std::optional<std::string> lack_of(const PciDevice& gpu, const CardCapabilities& abilities) const;
};

} // namespace gpuvm
