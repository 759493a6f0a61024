#pragma once

#include "gpuvm/host/host.hpp"
#include "gpuvm/model/records.hpp"

/// Tells what a card can do, so that GPUs can be chosen by model, memory and features.
namespace gpuvm {

/// What a card can do, as far as is known without a guest.
struct CardCapabilities {
    /// The card as CUDA describes it. Its compute capability and its memory are 0 if they are unknown.
    protocol::CudaDevice cuda;
    /// The card's names in pci.ids, in gpuvm's table of models, and in CUDA.
    std::vector<std::string> names;
    /// Whether the card supports peer-to-peer access.
    bool p2p = false;
    /// Whether the facts come from a `verify` of this card, and not only from gpuvm's tables.
    bool is_measured = false;
};

/// Returns a card's capabilities as its last `verify` measured them, or else as gpuvm's tables of models give them.
[[nodiscard]] CardCapabilities card_capabilities(const PciDevice& gpu, const Measurements& measurements);

} // namespace gpuvm
