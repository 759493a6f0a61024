#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/domain/definition.hpp"
#include "gpuvm/host/host.hpp"

/// VFIO pins all of a guest's memory, so the host must have that much free. These checks report `memory-short`.
namespace gpuvm {

/// Checks the memory for the start of a domain. `is_session` is true for a user's own libvirt.
[[nodiscard]] Findings check_memory(const Host& host, const Definition& definition, bool is_session);

/// Checks the memory for a running guest that is about to get its first device. `resident` is the number of bytes
/// that its QEMU has in use already.
[[nodiscard]] Findings check_live_memory(const Host& host, const Definition& live, std::uint64_t resident);

} // namespace gpuvm
