#pragma once

#include <optional>
#include <string>
#include <vector>

/// The script and the files that gpuvm sends to a guest in order to run the probe.
namespace gpuvm {

/// Returns the script for `sh -s` that runs the probe with these arguments.
[[nodiscard]] std::string bootstrap_script(const std::vector<std::string>& probe_arguments);

/// Returns the contents of the probe, or of a file of this machine's C library. Returns nothing for any other name,
/// since the name comes from the guest.
[[nodiscard]] std::optional<std::string> payload_file(std::string_view name);

} // namespace gpuvm
