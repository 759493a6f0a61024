#pragma once

#include "gpuvm/base/process/process.hpp"
#include "gpuvm/host/host.hpp"

/// Persistence mode keeps NVIDIA's driver attached to an idle GPU, and so blocks an unbind like any holder.
namespace gpuvm {

/// With two arguments, for one GPU. NVML in this process would make it a holder itself.
[[nodiscard]] Completed nvidia_smi(PciAddress gpu, const std::string& first, const std::string& second);

[[nodiscard]] Persistence read_persistence(PciAddress gpu);

} // namespace gpuvm
