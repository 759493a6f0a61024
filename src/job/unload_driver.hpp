#pragma once

#include "gpuvm/base/duration.hpp"

#include <string>

namespace gpuvm {

/// The script that takes NVIDIA's cards from their driver, as root or by sudo, and gives up after about `limit`. It
/// succeeds if no card has a driver afterwards.
[[nodiscard]] std::string unload_driver_script(Duration limit);

} // namespace gpuvm
