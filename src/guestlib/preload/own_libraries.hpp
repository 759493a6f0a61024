#pragma once

#include "guestlib/preload/text.hpp"

/// gpuvm's libraries, which take the place of NVIDIA's.
namespace gpuvm::guestlib::preload {

/// Returns the path of gpuvm's library for one of NVIDIA's SONAMEs, or null if gpuvm has none. The name may also be
/// that of a copy which a wheel has renamed, such as libcudart.faf08d9a.so.13 or libcudart-faf08d9a.so.13.0.96.
[[nodiscard]] Text find_own_library(std::string_view soname);

/// Opens one of gpuvm's libraries as dlopen does. Those that it needs come from its own folder.
void* open_own_library(const char* path, int mode);

} // namespace gpuvm::guestlib::preload
