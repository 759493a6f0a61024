#pragma once

#include "gpuvm/base/process/process.hpp"
#include "gpuvm/host/host.hpp"

/// Reads NVIDIA's persistence mode. That mode keeps the driver attached to an idle GPU, which blocks an unbind just as
/// a process that holds the GPU does.
namespace gpuvm {

/// Runs nvidia-smi for one GPU, with two further arguments. gpuvm does not use NVML here, because that would make this
/// process hold the GPU.
[[nodiscard]] ProgramResult nvidia_smi(PciAddress gpu, const std::string& first, const std::string& second);

[[nodiscard]] Persistence read_persistence(PciAddress gpu);

} // namespace gpuvm
