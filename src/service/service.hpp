#pragma once

#include "gpuvm/base/file.hpp"

#include <vector>

/// The root service that serves all shares of a host.
namespace gpuvm::service {

/// Whether the service may make cgroups below its own.
enum class Cgroup : bool { foreign, delegated };

/// Serves the records of `state_dir` until SIGTERM, SIGINT or SIGHUP. The shares' files stay for the next service.
/// Workers look for NVIDIA's maths libraries in `library_folders` first.
void serve(const Path& state_dir, const Path& run_dir, Cgroup cgroup, const std::vector<Path>& library_folders);

} // namespace gpuvm::service
