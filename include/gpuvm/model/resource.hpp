#pragma once

#include "gpuvm/base/pci.hpp"

#include <variant>

/// The kinds of thing that a guest can be given. `find_conflicts` in claims.hpp decides who can have them together.
namespace gpuvm {

/// A PCI function that is passed through to a guest.
struct PciFunction {
    PciAddress address;

    [[nodiscard]] PciAddress host_device() const { return address; }
    /// Passthrough takes the whole function, so it leaves nothing for another guest.
    [[nodiscard]] static double fraction_of_device() { return 1; }

    bool operator==(const PciFunction&) const = default;
};

/// Every kind of resource says which host device it comes from, and which fraction of that device it takes.
using Resource = std::variant<PciFunction>;

[[nodiscard]] inline PciAddress host_device(const Resource& resource) {
    return std::visit([](const auto& kind) { return kind.host_device(); }, resource);
}

/// Returns how much of its host device the resource takes, from 0 to 1.
[[nodiscard]] inline double fraction_of_device(const Resource& resource) {
    return std::visit([](const auto& kind) { return kind.fraction_of_device(); }, resource);
}

} // namespace gpuvm
