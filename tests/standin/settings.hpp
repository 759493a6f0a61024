#pragma once

#include <cstdlib>
#include <string>

/// A stand-in for libcuda.so.1 and libnvidia-ml.so.1: the calls that the probe makes, on the CPU. Its environment:
///
///   STANDIN_GPUS        how many GPUs there are (1). GPU n, from 0, is at bus n + 1.
///   STANDIN_INIT        what cuInit returns (0)
///   STANDIN_CAPABILITY  such as 90 (61)
///   STANDIN_FAULTS      words such as "wrong-sum@1", for that GPU, or "no-peers", for all:
///
///   Kernels
///     wrong-sum        vector_add gets one sum wrong, in the middle
///     flaky-sum        the same, on its first launch only
///     idle-add         vector_add does nothing
///     idle-kernels     no kernel does anything
///     launch-error     vector_add fails, and every later call in that process
///     crash, hang      vector_add takes its process down, or never ends
///     dead             no kernel ever ends
///     falls-off        vector_add fails, and later processes do not see the GPU; it leaves a mark in $HOME
///     kill-parent      vector_add kills the process above its own
///     bad-sm           one lane of SM 2 gets the last bit of its FP32 results wrong
///     bad-tensor       the tensor cores of SM 1 get one sum wrong
///     idle-sm          SM 3 gets no blocks
///     serial           kernels of different streams never overlap
///     slow             memory runs at a quarter of its rate
///     slow-compute     arithmetic runs at 70% of its rate
///     old-ptx          the driver refuses the kernels as too new
///   Memory
///     stuck-bit        bit 5 of the byte at 5.5 MiB is always set. Only `memory` gets that far
///     stuck-byte       the byte at 4 KiB is always zero, which every check meets
///     alias            the pages at 5 and 5.5 MiB are one
///     fragmented       no allocation exceeds 2 MiB
///     stale-managed    kernels' writes to managed memory never reach the CPU
///     no-managed       there is no managed memory
///   Links
///     bad-upload       large copies to the GPU have a wrong bit
///     bad-download     the same from the GPU
///     half-link        it has 8 of its 16 lanes
///     slow-copies      copies to and from the host run at a third of their rate, on all lanes
///     lost-copy        peer copies to this GPU never arrive, though their writer reads them back
///     lost-store       the same for kernel stores
///     lost-ipc         the same for another process's stores
///     no-peers, no-ipc, nvlink
///   Modes
///     exclusive        one process at a time has a context
///     leaky-exclusive  it says so, and admits a second
///     one-process      it does not say so, and refuses a second
///     prohibited       no process gets a context
///     mig, mig-empty   MIG is on, with an instance or without
///   NVML
///     in-use           another process has the GPU
///     no-nvml          it does not start
///     bare-nvml        it supports no query of ECC, rows, replays or events
///     hung-nvml        reading the temperature never ends
///     dead-nvml        its start never ends
///     ecc-error, ecc-corrected, replays, xid, program-xid, lost   these arise during the run
///     remap-failed, remap-pending, hot, thermal, power-brake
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

inline std::string fall_mark() {
    return std::string(std::getenv("HOME")) + "/stand-in-fell-off";
}

/// Every byte of a GPU's UUID.
inline constexpr int first_uuid_byte = 0xa0;

} // namespace standin
