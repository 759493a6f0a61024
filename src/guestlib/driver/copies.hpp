#pragma once

#include "guestlib/driver/forward.hpp"

namespace gpuvm::guestlib::driver {

/// Returns a copy for a graph in the form that the worker takes. Throws Failure if the GPU cannot reach an end.
[[nodiscard]] cuda::Copy3d copy_for_graph(const cuda::Copy3d& copy);

} // namespace gpuvm::guestlib::driver
