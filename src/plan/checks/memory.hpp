#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/domain/definition.hpp"
#include "gpuvm/host/host.hpp"

/// VFIO pins all of a guest's memory, so the host must have that much free. These checks report `memory-short`.
namespace gpuvm {

/// Checks that VFIO can pin the guest's memory when the domain starts. Always reports `memory-short` if `is_session`,
/// since qemu:///session cannot raise the limit on locked memory.
[[nodiscard]] Findings check_memory(const Host& host, const Definition& definition, bool is_session);

/// Checks the memory for a running guest that is about to get its first device. `resident` is the number of bytes
/// that its QEMU has in use already.
[[nodiscard]] Findings check_live_memory(const Host& host, const Definition& live, std::uint64_t resident);

} // namespace gpuvm
