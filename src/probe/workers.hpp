#pragma once

#include "probe/child_process.hpp"

/// The jobs of the probe's children.
namespace gpuvm::probe {

struct Order {
    /// With no task, the child answers with what it has found so far.
    std::optional<protocol::Task> task = {};
    /// The task's GPU also runs a desktop or another graphics program.
    bool has_graphics = false;
    /// For the surveyor: also read each GPU's health.
    bool wants_health = false;
};

/// Loads CUDA, and runs every task but `health`. It finds a Cuda. Tasks name GPUs by their place in `addresses`, or in
/// its own findings if there are none.
void serve_as_tester(const protocol::Suite& suite, const std::vector<PciAddress>& addresses, const Child::Line& line);

/// Loads only NVML, and finds a Management.
void serve_as_surveyor(const Child::Line& line);

/// Loads only NVML, and watches one GPU from its start until that GPU's `health` task.
void serve_as_watcher(PciAddress gpu, const Child::Line& line);

} // namespace gpuvm::probe
