#pragma once

#include <string_view>

namespace gpuvm::service {

enum class FilterFor { worker, mps_worker, mps_daemon };

/// Sets no_new_privs, and lets every system call that such a process does not need fail with EPERM. Throws
/// `system-error`.
void install_syscall_filter(FilterFor process);

/// Sets no_new_privs, and lets every system call but these, in all threads, fail with EPERM. Throws `system-error`.
void allow_only(std::string_view calls);

} // namespace gpuvm::service
