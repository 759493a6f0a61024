#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

/// Reads the facts about the tested machine that need none of NVIDIA's libraries.
namespace gpuvm::probe {

/// Returns the System record, without the kernel's log. GPUs that `cuda` does not list are examined more closely.
[[nodiscard]] protocol::System read_system_facts(const protocol::Cuda& cuda);

/// Returns the value of an environment variable, or nothing if it is not set.
[[nodiscard]] std::optional<std::string> environment_variable(const char* name);

[[nodiscard]] std::vector<PciAddress> gpus_on_nvidia_driver();

/// Returns the state of NVIDIA's kernel modules. `release` is the running kernel's release.
[[nodiscard]] protocol::Modules read_module_facts(const Path& root, const std::string& release);

/// Returns how a container, a cgroup or a module parameter keeps a GPU on NVIDIA's driver from this process, or nothing
/// if none does.
[[nodiscard]] std::optional<std::string> why_gpu_is_inaccessible(const Path& root, PciAddress gpu);

} // namespace gpuvm::probe
