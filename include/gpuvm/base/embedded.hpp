#pragma once

#include <cstddef>
#include <string_view>

/// Defines `std::string_view name()`, the contents of the file at `path`. A NUL byte follows the view.
/// The build must make the source file depend on `path`.
#define GPUVM_EMBED(name, path)                                                                                        \
    asm(".pushsection .rodata\n.balign 8\n"                                                                            \
        "gpuvm_" #name "_size: .quad 1f - gpuvm_" #name "_data\n"                                                      \
        "gpuvm_" #name "_data: .incbin \"" path "\"\n"                                                                 \
        "1: .byte 0\n.popsection");                                                                                    \
    extern "C" __attribute__((visibility("hidden"))) const std::size_t gpuvm_##name##_size;                            \
    extern "C" __attribute__((visibility("hidden"))) const char gpuvm_##name##_data[];                                 \
    std::string_view name() {                                                                                          \
        return {gpuvm_##name##_data, gpuvm_##name##_size};                                                             \
    }
