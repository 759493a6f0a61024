#pragma once

#include "gpuvm/protocol/report.hpp"

/// What there is to test.
namespace gpuvm::probe {

/// Does not load the driver.
[[nodiscard]] protocol::System survey_system();
[[nodiscard]] std::optional<std::string> module_version();

/// Loads the driver, so it belongs in a worker.
[[nodiscard]] protocol::Cuda survey_cuda();

} // namespace gpuvm::probe
