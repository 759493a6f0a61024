#pragma once

#include "runtime.hpp"

/// Kernels that only tests launch. A module has one if its text has ".target sm_30" and, say, ".entry print_number(".
///
/// Any kernel makes an illegal access if it gets a pointer that the GPU cannot reach, such as null.
namespace gpuvm::kernels {

/// Prints a line such as "kernel 7" for each thread, as device printf does.
inline void print_number(Word number) {
    standin::driver().print("kernel " + std::to_string(number) + "\n");
}

/// Sets `words[1]` to show that it runs, and ends when `words[0]` is not 0. Pinned memory lets a test end it.
inline void wait_for_word(Word* words) {
    std::atomic_ref(words[1]).store(1);
    while (std::atomic_ref(words[0]).load() == 0) {
        usleep(1000);
    }
}

/// Runs for that long, and then adds 1 to the word.
inline void count_slowly(Word* word, Word milliseconds) {
    usleep(1000 * milliseconds);
    std::atomic_ref(*word).fetch_add(1);
}

/// Its launch takes that much device memory for good, as the launch of a kernel with a large stack does.
inline void use_local_memory(Word /*mebibytes*/) {}

} // namespace gpuvm::kernels
