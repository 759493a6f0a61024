#pragma once

#include "gpuvm/base/error.hpp"

namespace gpuvm::virt {

/// An Error whose cause is this thread's last libvirt error.
[[nodiscard]] Error libvirt_error(Code code, std::string message, std::string fix);

/// The same for a call that only reads: the domain has gone, or libvirt has.
[[nodiscard]] Error libvirt_read_error(const std::string& what);

} // namespace gpuvm::virt
