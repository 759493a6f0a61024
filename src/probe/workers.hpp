#pragma once

#include "probe/child_process.hpp"

/// The jobs of the probe's children.
namespace gpuvm::probe {

struct WorkerRequest {
    /// With no task, the child answers with what it has found so far.
    std::optional<protocol::Task> task = {};
    /// The task's GPU also runs a desktop or another graphics program.
    bool has_graphics = false;
    /// For the surveyor: also read each GPU's health.
    bool reads_health = false;
};

/// Loads CUDA, and runs every task but `health`. It finds a Cuda. Tasks name GPUs by their place in `addresses`, or in
/// its own findings if there are none.
void run_cuda_worker(const protocol::Suite& suite, const std::vector<PciAddress>& addresses,
                     const ChildProcess::Channel& channel);

/// Loads only NVML, and finds a Management.
void run_nvml_worker(const ChildProcess::Channel& channel);

/// Loads only NVML, and watches one GPU from its start until that GPU's `health` task.
void run_health_monitor(PciAddress gpu, const ChildProcess::Channel& channel);

} // namespace gpuvm::probe
