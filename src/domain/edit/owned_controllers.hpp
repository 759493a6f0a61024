#pragma once

#include "gpuvm/domain/ownership.hpp"

namespace gpuvm {

/// Adds and removes gpuvm's own PCI controllers, and keeps the record of them. Throws `no-free-slot`.
class OwnedControllers {
public:
    /// Forgets the recorded controllers that somebody has since removed or moved.
    OwnedControllers(Definition& definition, std::map<std::uint32_t, OwnedPort>& owned_ports);

    [[nodiscard]] bool is_owned(std::uint32_t index, BusKind kind) const;
    /// A free slot on a bus that has many.
    [[nodiscard]] PciAddress free_slot(std::uint32_t bus) const;

    /// An idle root port on that bus, which is added if need be. The user's own spare ports are left for hot-plug.
    std::uint32_t ensure_idle_port(std::uint32_t bus);
    /// The user's or gpuvm's expander for a guest node, which is added if need be.
    std::uint32_t ensure_expander(std::uint32_t node);
    std::uint32_t add(BusKind kind, std::uint32_t parent);

    /// Keeps this many idle ports for hot-plug. With 0, a port that is in use is no longer kept either.
    void reserve(std::uint32_t count);
    void remove_idle();
    /// Leaves only root ports on the root bus. gpuvm's devices must be off the others by now.
    void keep_only_root_ports();

private:
    void write_controller(std::uint32_t index, BusKind kind, PciAddress address);
    void remove(std::uint32_t index);
    [[nodiscard]] PciAddress choose_address(BusKind kind, std::uint32_t parent) const;

    Definition& definition_;
    std::map<std::uint32_t, OwnedPort>& owned_ports_;
};

} // namespace gpuvm
