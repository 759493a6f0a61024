#pragma once

#include <array>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

/// A stand-in for libcuda.so.1 and libnvidia-ml.so.1: the calls of the probe and of a share's tests, on the CPU.
/// Its environment:
///
///   STANDIN_GPUS        how many GPUs there are (1). GPU n, from 0, is at bus n + 1.
///   STANDIN_BUSES       other buses for the GPUs, such as "05,0a"
///   STANDIN_INIT        what cuInit returns (0)
///   STANDIN_CAPABILITY  such as 90 (61)
///   STANDIN_MEMORY      each GPU's memory in MiB (6). Only the pages that are written cost RAM
///   STANDIN_DRIVER      the driver's version in NVML, such as 580.65.06 (0.0-stand-in)
///   STANDIN_CUDA        the newest CUDA that the driver has, such as 13000 (12040)
///   STANDIN_HOST        any text. Processes with the same text share the GPUs' memory, and NVML lists them
///   STANDIN_FAULTS      words such as "wrong-sum@1", for that GPU, or "no-peers", for all:
///
///   Kernels
///     wrong-sum        vector_add gets one sum wrong, in the middle
///     flaky-sum        vector_add gets one sum wrong, on its first launch only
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
///     local-memory=64  the first launch takes that many MiB for good, as a kernel with a large stack does
///   Size and load
///     memory=8192, used=512                   MiB in all, and MiB that a process outside the list holds
///     capability=70                           the compute capability that CUDA's device attributes give
///     load=40, memory-load=10                 the utilization in percent
///     cores=512, sm-clock=1500, memory-clock=1500, bus-bits=64
///   Links
///     bad-upload       large copies to the GPU have a wrong bit
///     bad-download     large copies from the GPU have a wrong bit
///     half-link        it has 8 of its 16 lanes
///     slow-link        the link stays at the first of its three generations under load
///     slow-copies      copies to and from the host run at less than a third of their rate, on all lanes
///     lost-copy        peer copies to this GPU never arrive, though their writer reads them back
///     lost-store       kernel stores to this GPU never arrive, though their writer reads them back
///     lost-ipc         another process's stores to this GPU never arrive
///     no-peers, no-ipc, nvlink
///   Modes
///     exclusive        one process at a time has a context
///     leaky-exclusive  the GPU reports exclusive mode, but admits a second process
///     one-process      the GPU reports the default mode, but refuses a second process
///     prohibited       no process gets a context
///     late-fabric      the first process gets error 802 from cuInit; it leaves a mark in $HOME
///     integrated       it is like a GB10: CUDA gives twice its memory clock, and NVML a link of one slow lane
///     vgpu             it is a vGPU with a licence. NVML has no sensor, link or lasting count there
///     unlicensed       the driver is one for vGPUs, and has no licence
///   MIG, as in "CUDA Device Enumeration" of NVIDIA's MIG guide
///     mig              MIG is on, with two GPU instances that each have a quarter of the card's memory
///     mig-empty        MIG is on, with no instance
///     mig-split        with `mig`: the two are compute instances of one GPU instance, and share its memory
///     mig-tenant       with `mig`: another process has the first instance
///     old-mig          the driver is one before 570, which shows a process one instance and nothing else
///   Processes that NVML lists
///     in-use           a process that computes
///     hidden-user      a process of another container holds memory, and NVML does not list it
///     desktop          Xorg, and a small program that both draws and computes
///     renderer         a large program that both draws and computes
///     mps-server, mps-client
///   NVML
///     no-nvml          it does not start
///     bare-nvml        it supports no query of ECC, rows, pages, replays, links or events
///     no-permission    it refuses the SRAM status, as it may to all but root
///     no-processes     listing the processes fails
///     hung-nvml        reading the temperature never ends
///     dead-nvml        its start never ends
///     no-power         it cannot open the GPU for want of power cables, and CUDA does not see it
///     ecc-error, ecc-corrected, replays, lost, brief-brake   these arise during the run
///     xid=63           that Xid error arises during the run. `xid` alone is 119, and `program-xid` is 31
///     old-ecc          there are aggregate ECC errors, and none since the driver started
///     retired=63       it retires pages as cards before Ampere do, and has retired that many
///     recovery=1       the recovery action
///     nvlinks=17       it has 18 NVLinks to switches, of which that many are up
///     bridge=12        it has 18 NVLinks, of which that many are up and lead to the other GPU of its pair
///     deep-thermal     the thermal slowdown of `thermal` holds the clock below half
///     ecc-off, ecc-off-pending, new-vbios, confidential
///     remap-failed, remap-pending, repair-pending, sram-threshold, unrepairable, bad-inforom
///     hot, thermal, power-brake, hardware-thermal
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

inline std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts(1);
    for (const char letter : text) {
        letter == separator ? void(parts.emplace_back()) : parts.back().push_back(letter);
    }
    return parts;
}

inline int bus_of(int gpu) {
    const char* buses = std::getenv("STANDIN_BUSES");
    return buses != nullptr ? std::stoi(split(buses, ',').at(static_cast<std::size_t>(gpu)), nullptr, 16) : gpu + 1;
}

/// Returns the number in a fault such as "xid=119" or "xid=119@1".
inline std::optional<int> fault_number(const std::string& name, int gpu) {
    const char* value = std::getenv("STANDIN_FAULTS");
    for (const std::string& word : split(value != nullptr ? value : "", ' ')) {
        if (word.starts_with(name + "=") && has_fault(word.substr(0, word.find('@')), gpu)) {
            return std::stoi(word.substr(name.size() + 1));
        }
    }
    return std::nullopt;
}

inline std::string fell_off_marker_path() {
    return std::string(std::getenv("HOME")) + "/stand-in-fell-off";
}

/// A whole GPU, or one of its MIG instances.
struct GpuOrInstance {
    int gpu = 0;
    std::optional<int> instance = {};

    /// Returns the UUID's bytes. The first byte identifies the GPU, and the others the MIG instance.
    [[nodiscard]] std::array<unsigned char, 16> uuid_bytes() const {
        std::array<unsigned char, 16> bytes{};
        bytes.fill(static_cast<unsigned char>(instance ? 0xc0 + *instance : 0xa0 + gpu));
        bytes[0] = static_cast<unsigned char>(0xa0 + gpu);
        return bytes;
    }

    [[nodiscard]] std::string uuid() const {
        std::string text = instance ? "MIG-" : "GPU-";
        for (const unsigned char byte : uuid_bytes()) {
            text += {"0123456789abcdef"[byte >> 4U], "0123456789abcdef"[byte & 15U]};
            text += text.size() == 12 || text.size() == 17 || text.size() == 22 || text.size() == 27 ? "-" : "";
        }
        return text;
    }

    /// Returns the number of the MIG GPU instance that this compute instance belongs to.
    [[nodiscard]] int gpu_instance() const { return has_fault("mig-split", gpu) ? 0 : instance.value_or(0); }
};

/// Returns the compute mode, which CUDA and NVML number alike.
inline int compute_mode(int gpu) {
    constexpr int prohibited = 2;
    constexpr int exclusive_process = 3;
    if (has_fault("prohibited", gpu)) {
        return prohibited;
    }
    return has_fault("exclusive", gpu) || has_fault("leaky-exclusive", gpu) ? exclusive_process : 0;
}

inline constexpr const char* device_name = "CPU stand-in (not a GPU)";
inline constexpr int mig_instances = 2;
inline constexpr int default_mebibytes = 6;

inline int cuda_version() {
    return number("STANDIN_CUDA", 12040);
}

constexpr std::size_t mebibytes(int count) {
    return static_cast<std::size_t>(count) << 20U;
}

inline std::size_t memory_bytes(int gpu) {
    return mebibytes(fault_number("memory", gpu).value_or(number("STANDIN_MEMORY", default_mebibytes)));
}

} // namespace standin
