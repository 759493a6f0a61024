#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/model/records.hpp"

namespace gpuvm {

/// What a card can do, as far as is known without a guest.
struct CardCapabilities {
    /// With a capability or a memory of 0 where that is unknown.
    protocol::CudaDevice cuda;
    /// Every name that it goes by.
    std::vector<std::string> names;
    bool p2p = false;
    bool is_measured = false;
};

/// By its last `verify`, else by the tables.
[[nodiscard]] CardCapabilities capabilities_of(const PciDevice& gpu, const Measurements& measurements);

} // namespace gpuvm
