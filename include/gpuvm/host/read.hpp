#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

namespace gpuvm {

/// The devices without their model, usage and condition, from the /sys and /proc under `root`. Needs no privileges and
/// wakes no GPU.
[[nodiscard]] Host read_host(const Path& root = "/");

/// Adds where the device sits, and its BARs.
void read_layout(PciDevice& device, const Path& root = "/");

enum class Naming { gpus, also_network };

/// From pci.ids, for those that have no name yet.
void name_models(Host& host, Naming naming = Naming::gpus);

[[nodiscard]] Path device_folder(PciAddress address, const Path& root = "/");

/// "Tesla P4" from pci.ids' "GP104GL [Tesla P4]".
[[nodiscard]] std::string marketing_name(std::string_view listed);

} // namespace gpuvm
