#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/plan/records.hpp"

namespace gpuvm {

/// What a card can do, as far as is known without a guest.
struct Abilities {
    /// With a capability or a memory of 0 where that is unknown.
    protocol::CudaDevice cuda;
    /// Every name that it goes by.
    std::vector<std::string> names;
    bool p2p = false;
    bool is_measured = false;
};

/// By its last `verify`, else by the tables.
[[nodiscard]] Abilities abilities_of(const PciDevice& gpu, const Measurements& measurements);

/// The cards of one chip or generation.
struct Generation {
    /// Their device IDs go from here to the next generation's.
    std::uint16_t first_id = 0;
    protocol::Version capability;
    /// The first driver branch that serves it.
    int branch = 0;
};

/// Empty for another vendor's card, and for one that is older or newer than the table.
[[nodiscard]] std::optional<Generation> generation_of(PciId id);

} // namespace gpuvm
