#pragma once

#include "gpuvm/base/pci.hpp"

#include <optional>
#include <variant>

/// The kinds of thing that a guest can be given. `find_conflicts` in claims.hpp decides who can have them together.
namespace gpuvm {

/// A PCI function that is passed through to a guest.
struct PciFunction {
    PciAddress address;

    [[nodiscard]] PciAddress host_device() const { return address; }
    /// Passthrough takes the whole function, so it leaves nothing for another guest.
    [[nodiscard]] static std::uint64_t part_of(std::uint64_t capacity) { return capacity; }

    bool operator==(const PciFunction&) const = default;
};

/// A part of the memory and the time of a GPU that stays on the host's driver.
struct GpuShare {
    PciAddress gpu;
    std::uint64_t memory_bytes = 0;
    std::optional<unsigned> compute_percent = {};
    bool mps = false;

    [[nodiscard]] PciAddress host_device() const { return gpu; }
    [[nodiscard]] std::uint64_t part_of(std::uint64_t /*capacity*/) const { return memory_bytes; }

    bool operator==(const GpuShare&) const = default;
};

/// Every kind of resource says which host device it comes from, and which part of that device's capacity it takes.
using Resource = std::variant<PciFunction, GpuShare>;

[[nodiscard]] inline PciAddress host_device(const Resource& resource) {
    return std::visit([](const auto& kind) { return kind.host_device(); }, resource);
}

/// Returns how much the resource takes of a host device that has this capacity.
[[nodiscard]] inline std::uint64_t part_of_device(const Resource& resource, std::uint64_t capacity) {
    return std::visit([=](const auto& kind) { return kind.part_of(capacity); }, resource);
}

} // namespace gpuvm
