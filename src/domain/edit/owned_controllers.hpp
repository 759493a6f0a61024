#pragma once

#include "gpuvm/domain/edit/ownership.hpp"

/// Manages the PCI controllers that gpuvm adds to a guest.
namespace gpuvm {

/// Adds and removes gpuvm's own PCI controllers, and keeps `owned_ports` up to date. Its functions throw
/// `no-free-slot`.
class OwnedControllers {
public:
    /// Drops from `owned_ports` the controllers that somebody has removed or moved since gpuvm added them.
    OwnedControllers(Definition& definition, std::map<std::uint32_t, OwnedPort>& owned_ports);

    [[nodiscard]] bool is_owned(std::uint32_t index, BusKind kind) const;
    /// Returns a free slot on a bus that has many slots.
    [[nodiscard]] PciAddress free_slot(std::uint32_t bus) const;

    /// Returns the index of an empty root port of gpuvm's on `bus`, and adds one if needed. The user's own empty ports
    /// are left for hot-plug.
    std::uint32_t ensure_idle_port(std::uint32_t bus);
    /// Returns the index of the expander bus for a guest NUMA node, which may be the user's. Adds one if needed.
    std::uint32_t ensure_expander(std::uint32_t node);
    /// Adds a controller on the bus `parent`, and returns its index.
    std::uint32_t add(BusKind kind, std::uint32_t parent);

    /// Keeps `count` empty ports reserved for hot-plug. With 0, reserved ports that are in use lose their reservation
    /// too.
    void reserve(std::uint32_t count);
    /// Removes gpuvm's controllers that are empty and not reserved, as far as that is possible.
    void remove_idle();
    /// Removes gpuvm's expanders and switches, so that only root ports on the root bus remain. The caller must first
    /// take gpuvm's devices off them.
    void keep_only_root_ports();

private:
    void write_controller(std::uint32_t index, BusKind kind, PciAddress address);
    void remove(std::uint32_t index);
    [[nodiscard]] PciAddress choose_address(BusKind kind, std::uint32_t parent) const;

    Definition& definition_;
    std::map<std::uint32_t, OwnedPort>& owned_ports_;
};

} // namespace gpuvm
