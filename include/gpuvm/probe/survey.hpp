#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

/// What can be seen without NVIDIA's libraries.
namespace gpuvm::probe {

[[nodiscard]] protocol::System survey_system();

/// `release` is the running kernel's.
[[nodiscard]] protocol::Modules survey_modules(const Path& root, const std::string& release);

/// The Xid errors in the text of a kernel log, in order, by the slot of their GPU.
[[nodiscard]] std::map<PciAddress, protocol::Numbers> xids_in(std::string_view log);
/// Empty where the kernel keeps it from this user.
[[nodiscard]] std::string read_kernel_log();

} // namespace gpuvm::probe
