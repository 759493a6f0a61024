#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

/// Reads the host's PCI devices from sysfs.
namespace gpuvm {

/// Reads the host's devices from the /sys and /proc under `root`, without their model names, usage and condition. It
/// needs no privileges, and wakes no GPU.
[[nodiscard]] Host read_host(const Path& root = "/");

/// Fills in a device's bridges, NUMA node, link, BARs and IOMMU address width.
void read_device_layout(PciDevice& device, const Path& root = "/");

/// Which devices get a model name: only GPUs, or also NICs and NVSwitches.
enum class ModelLookup { gpus, also_network };

/// Looks up the model name in pci.ids for each device that has none yet.
void look_up_model_names(Host& host, ModelLookup naming = ModelLookup::gpus);

/// Returns a device's folder in sysfs.
[[nodiscard]] Path device_folder(PciAddress address, const Path& root = "/");

/// Returns the product name in an entry of pci.ids, such as "Tesla P4" for "GP104GL [Tesla P4]".
[[nodiscard]] std::string marketing_name(std::string_view listed);

} // namespace gpuvm
