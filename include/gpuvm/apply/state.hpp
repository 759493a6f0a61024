#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/plan/plan.hpp"

namespace gpuvm {

/// None if nothing has been stored yet. Throws `state-damaged` or `format-newer`.
[[nodiscard]] Bindings load_bindings(const Path& state_dir);

void store_bindings(const Path& state_dir, const Bindings& bindings);

} // namespace gpuvm
