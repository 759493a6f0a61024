#pragma once

#include <optional>
#include <string>
#include <vector>

/// What gpuvm sends to a guest.
namespace gpuvm {

/// The script for `sh -s` that runs the probe with these arguments.
[[nodiscard]] std::string bootstrap_script(const std::vector<std::string>& probe_arguments);

/// The probe, or a part of this machine's C library. Empty for any other name: the guest chooses it.
[[nodiscard]] std::optional<std::string> payload_file(std::string_view name);

} // namespace gpuvm
