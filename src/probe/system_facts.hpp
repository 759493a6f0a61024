#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

/// What can be seen without NVIDIA's libraries.
namespace gpuvm::probe {

/// All but the kernel's log. `cuda` decides what is worth a closer look.
[[nodiscard]] protocol::System read_system_facts(const protocol::Cuda& cuda);

/// Of the environment.
[[nodiscard]] std::optional<std::string> environment_variable(const char* name);

[[nodiscard]] std::vector<PciAddress> gpus_on_nvidia_driver();

/// `release` is the running kernel's.
[[nodiscard]] protocol::Modules read_module_facts(const Path& root, const std::string& release);

/// How a container, a cgroup or a module parameter keeps a GPU on NVIDIA's driver from this process, if one does.
[[nodiscard]] std::optional<std::string> how_withheld(const Path& root, PciAddress gpu);

} // namespace gpuvm::probe
