#pragma once

#include "gpuvm/base/duration.hpp"

#include <string>

/// Embeds unload-driver.sh, which runs in a job's guest before the guest is destroyed.
namespace gpuvm {

/// Returns the script that unloads the driver of NVIDIA's cards, as root or with sudo, and gives up after about
/// `limit`. The script succeeds if no card has a driver afterwards.
[[nodiscard]] std::string unload_driver_script(Duration limit);

} // namespace gpuvm
