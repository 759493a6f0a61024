#pragma once

#include "gpuvm/host/host.hpp"

/// Model names for GPUs that are newer than the host's pci.ids.
namespace gpuvm {

/// Gives each GPU that has no model name the name from gpuvm's own table of NVIDIA's cards, if the table has it.
void name_unknown_models(Host& host);

} // namespace gpuvm
