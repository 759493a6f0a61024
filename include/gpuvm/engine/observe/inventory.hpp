#pragma once

#include "gpuvm/engine/observe/observe.hpp"

namespace gpuvm {

/// What `list` and `show` print.
struct Inventory {
    World world;
    bool owners_known = false;
    std::vector<Finding> findings = {};

    /// The domains that name any function of the card, a running one first.
    [[nodiscard]] std::vector<std::string> owners(const Card& card) const;
    /// Blank if gpuvm has no record of the card.
    [[nodiscard]] Binding binding(const Card& card) const;
    /// No domain or job has it, and it is not in quarantine.
    [[nodiscard]] bool is_free(const Card& card) const;
};

enum class Owners { required, if_known };

/// Trouble with libvirt or the stored state is a warning here, unless the owners are required.
[[nodiscard]] Inventory take_inventory(const Sources& sources, Owners owners);

} // namespace gpuvm
