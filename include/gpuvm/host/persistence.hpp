#pragma once

#include "gpuvm/host/host.hpp"

/// Persistence mode keeps NVIDIA's driver attached to an idle GPU, and so blocks an unbind like any holder.
/// Both functions run nvidia-smi: NVML in this process would make it a holder itself.
namespace gpuvm {

[[nodiscard]] Persistence read_persistence(PciAddress gpu);

/// Throws `bind-failed`.
void set_persistence(PciAddress gpu, bool on);

} // namespace gpuvm
