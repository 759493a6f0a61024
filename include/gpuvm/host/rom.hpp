#pragma once

#include "gpuvm/base/file.hpp"

namespace gpuvm {

/// Throws `unreadable-file`, or `bad-rom` unless firmware would take the file as an option ROM.
void require_option_rom(const Path& path);

} // namespace gpuvm
