#pragma once

#include "gpuvm/protocol/management.hpp"

/// Collects the report's Management record.
namespace gpuvm::probe {

/// Asks NVML about every GPU, its settings and its processes.
[[nodiscard]] protocol::Management read_management_facts();

} // namespace gpuvm::probe
