#pragma once

#include <cstdlib>
#include <string>

/// The stand-in is set up through its environment:
///
///   STANDIN_GPUS     how many GPUs there are (1). GPU n, from 0, is at bus n + 1.
///   STANDIN_INIT     what cuInit returns (0)
///   STANDIN_FAULTS   words such as "wrong-sum@1", for that GPU, or "no-peers", for all:
///
///     wrong-sum      vector_add gets one sum wrong, in the middle
///     flaky-sum      the same, on its first launch only
///     idle-add       vector_add does nothing
///     idle-kernels   no kernel does anything
///     bad-download   large copies to the CPU have a wrong bit
///     launch-error   vector_add fails, and every later call in that process
///     crash, hang    vector_add takes its process down, or never ends
///     kill-parent    vector_add kills the process above its own
///     slow           memory runs at a quarter of its rate
///     lost-copy      peer copies to this GPU never arrive, though their writer reads them back
///     lost-store     the same for kernel stores
///     no-peers       no peer access from this GPU
///     in-use         NVML reports another process
///     no-nvml        NVML does not start
namespace standin {

inline int number(const char* variable, int fallback) {
    const char* value = std::getenv(variable);
    return value != nullptr ? std::stoi(value) : fallback;
}

inline int gpu_count() {
    return number("STANDIN_GPUS", 1);
}

inline bool has_fault(const std::string& name, int gpu) {
    const char* value = std::getenv("STANDIN_FAULTS");
    const std::string faults = " " + std::string(value != nullptr ? value : "") + " ";
    return faults.find(" " + name + " ") != std::string::npos ||
           faults.find(" " + name + "@" + std::to_string(gpu) + " ") != std::string::npos;
}

} // namespace standin
