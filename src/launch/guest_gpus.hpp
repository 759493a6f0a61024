#pragma once

#include "gpuvm/domain/edit/share.hpp"
#include "gpuvm/host/host.hpp"

#include <algorithm>

namespace gpuvm {

/// Returns the GPUs of the host that the definition names, or those that it has a share of.
[[nodiscard]] inline std::vector<PciAddress> gpus_of_guest(const Host& host, const Definition& definition) {
    std::vector<PciAddress> gpus;
    for (const Card& card : host.cards()) {
        if (definition.hostdev(card.gpu)) {
            gpus.push_back(card.gpu);
        }
    }
    if (const auto share = read_share(definition)) {
        std::ranges::copy(share->local_gpus(), std::back_inserter(gpus));
    }
    return gpus;
}

} // namespace gpuvm
