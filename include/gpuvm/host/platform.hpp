#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/host/host.hpp"

/// Reads the facts about the host as a whole: its CPU, memory, NUMA nodes, interrupts and libvirt hooks.
namespace gpuvm {

/// Reads the platform from the /sys, /proc and /etc under `root`. `host` must come from `read_host` with the same
/// `root`.
[[nodiscard]] Platform read_platform(const Host& host, const Path& root = "/");

} // namespace gpuvm
