#pragma once

#include <cstdint>

/// What the guest's libcuda.so.1 exports for its maths libraries, which have no code of their own.
extern "C" {

/// Makes the call with that number in api/maths.txt, for a library of that major version.
[[gnu::visibility("default")]] std::uint64_t gpuvm_maths_call(std::uint32_t number, unsigned major,
                                                              const std::uint64_t* arguments) noexcept;

/// Says that a share does not support the function, whose name must be a literal, and returns `status`.
[[gnu::visibility("default")]] std::uint64_t gpuvm_maths_refuse(const char* symbol, int status) noexcept;
}
