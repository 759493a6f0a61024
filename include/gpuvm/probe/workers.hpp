#pragma once

#include "gpuvm/probe/child.hpp"

/// The jobs of the probe's two kinds of child.
namespace gpuvm::probe {

struct Order {
    /// With none, the child surveys what it has, and answers with that.
    std::optional<protocol::Task> task = {};
    /// Of the task's GPU.
    PciAddress address = {};
};

/// Loads CUDA. Its survey is a Cuda, and it runs every task but `health`.
void serve_as_tester(const protocol::Suite& suite, const Child::Line& line);

/// Loads only NVML. Its survey is a Management, and it watches the GPUs from its start until their `health` tasks.
void serve_as_monitor(const protocol::Suite& suite, const Child::Line& line);

} // namespace gpuvm::probe
