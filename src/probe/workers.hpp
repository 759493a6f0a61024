#pragma once

#include "probe/child_process.hpp"

/// The main functions of the probe's three kinds of worker process.
namespace gpuvm::probe {

struct WorkerRequest {
    /// The task to run. Without a task, the worker answers with the facts that it has found.
    std::optional<protocol::Task> task = {};
    /// The task's GPU also runs a desktop or another graphics program.
    bool has_graphics = false;
    /// Asks the NVML worker to read each GPU's health too.
    bool reads_health = false;
};

/// Loads CUDA, and runs the checks that need it. It answers a request without a task with a Cuda record. A task's
/// device is an index into `addresses`, or into the worker's own list of CUDA devices if `addresses` is empty.
void run_cuda_worker(const protocol::Suite& suite, const std::vector<PciAddress>& addresses,
                     const ChildProcess::Channel& channel);

/// Loads only NVML, and answers each request with a Management record.
void run_nvml_worker(const ChildProcess::Channel& channel);

/// Loads only NVML, and monitors one GPU from the worker's start until that GPU's `health` task.
void run_health_monitor(PciAddress gpu, const ChildProcess::Channel& channel);

} // namespace gpuvm::probe
