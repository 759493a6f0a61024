#pragma once

#include "gpuvm/channel/layout.hpp"

namespace gpuvm::guestlib::driver {

/// Returns the cards of the share that CUDA_VISIBLE_DEVICES shows to this process. Throws Failure if it shows none,
/// or names one twice.
[[nodiscard]] channel::CardList visible_cards(const channel::Header& header);

} // namespace gpuvm::guestlib::driver
