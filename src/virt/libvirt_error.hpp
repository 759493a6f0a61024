#pragma once

#include "gpuvm/base/error.hpp"

/// Turns libvirt's last error into an Error.
namespace gpuvm::virt {

/// Returns an Error whose cause is this thread's last libvirt error.
[[nodiscard]] Error libvirt_error(Code code, std::string message, std::string fix);

/// Returns the Error for a failed call that only reads `what`. Either the domain no longer exists, or libvirt is
/// unreachable.
[[nodiscard]] Error libvirt_read_error(const std::string& what);

} // namespace gpuvm::virt
